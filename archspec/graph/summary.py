"""A model's cost under each convention that papers use, in total and by node."""

from typing import Any

from archspec.graph.edit_effects import edit_locations
from archspec.graph.ir import Graph, path_text
from archspec.graph.op import Cost, Op
from archspec.graph.prune import prune
from archspec.graph.spec import Spec
from archspec.graph.ties import sources


def cost_counts(cost: Cost) -> dict[str, int]:
    return {
        "params": cost.params,
        "macs": cost.macs,
        "attention_macs": cost.attention_macs,
        "macs_without_attention": cost.macs_without_attention,
        "flops": 2 * cost.macs,
        "flops_without_attention": 2 * cost.macs_without_attention,
    }


def sampling_cost(spec: Spec) -> Cost:
    """Of one pass without the outputs that only training reads."""
    return prune(spec.graph, spec.sampled_outputs).cost


def totals(spec: Spec) -> dict[str, Any]:
    return {
        "name": spec.name,
        **cost_counts(spec.graph.cost),
        "sampling": cost_counts(sampling_cost(spec)),
    }


def summary(spec: Spec) -> dict[str, Any]:
    """What `archspec info --json` prints."""
    graph = spec.graph
    return {
        **totals(spec),
        "parameters": graph.params,
        "edits": edit_locations(graph),
        "blocks": len(graph.blocks),
        "outputs": {name: edge.type.shape for name, edge in graph.outputs.items()},
        "nodes": [
            {
                "path": path_text(path),
                "op": node.callee.name,
                "primitive": not isinstance(node.callee, Graph),
                "fields": _fields(node.callee),
                "in": {
                    port: path_text((*edge.source, edge.port)) for port, edge in node.inputs.items()
                },
                "block": node.block,
                "shape": node.edges[0].type.shape,
                "params": graph.cost_at(path, node).params,
                "shares": sources(graph, [path]),
                "macs": node.cost.macs,
                "attention_macs": node.cost.attention_macs,
            }
            for path, node in graph.walk()
        ],
    }


def _fields(callee: Op | Graph) -> dict[str, Any]:
    return callee.params if isinstance(callee, Graph) else callee.model_dump(mode="json")
