"""A model as plain data that can be compared and hashed, whatever spec it was written as."""

import hashlib
import json
from dataclasses import astuple
from typing import Any

from archspec.graph.ir import Edge, Graph, Path, node_key
from archspec.plugins import is_plugin


def architecture(graph: Graph) -> list[dict[str, Any]]:
    """What a model computes, as plain data: its inputs, each primitive in turn, and its outputs.

    Only layers with state are named, each with the layer whose weights it shares, if any. Groups,
    and fields at their defaults, do not show.
    """
    kinds = [[type(kind).__name__, *astuple(kind)] for kind in graph.inputs.values()]
    steps: list[dict[str, Any]] = [{"inputs": kinds}]
    if graph.origins:
        steps[0]["origins"] = [astuple(origin) for origin in graph.origins.values()]
    ties = graph.ties

    def lay(graph: Graph, prefix: Path, inputs: dict[str, Any]) -> dict[str, Any]:
        made = {Edge((), port, kind): inputs[port] for port, kind in graph.inputs.items()}
        for node in graph.nodes:
            op, given = node.callee, {port: made[edge] for port, edge in node.inputs.items()}
            if isinstance(op, Graph):
                results = lay(op, prefix + node.path, given)
            elif op.changes_nothing():
                results = dict(zip(node.outputs, given.values(), strict=True))
            else:
                results = {port: [len(steps), port] for port in node.outputs}
                fields = op.model_dump(mode="json", exclude_defaults=True)
                has_state = node.cost.params or is_plugin(type(op))
                key = {"key": node_key(prefix + node.path)} if has_state else {}
                if first := ties.get(prefix + node.path):
                    key["shares"] = node_key(first)
                steps.append({"op": op.name, "fields": fields, "reads": given, **key})
            made |= {edge: results[edge.port] for edge in node.edges}
        return {name: made[edge] for name, edge in graph.outputs.items()}

    outputs = lay(graph, (), {port: [0, number] for number, port in enumerate(graph.inputs)})
    return [*steps, {"outputs": outputs}]


def digest(*parts: object) -> str:
    """Of plain data, in one spelling."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
