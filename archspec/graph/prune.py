"""Remove whatever the wanted outputs do not need, inside each module instance too."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from archspec.graph.ir import Graph, Node


def prune(model: Graph, outputs: Iterable[str]) -> Graph:
    """`model` with only these outputs. It keeps its inputs, read or not."""

    @cache
    def keep(graph: Graph, wanted: frozenset[str]) -> Graph:
        results = {name: edge for name, edge in graph.outputs.items() if name in wanted}
        live = set(results.values())
        nodes = []
        for node in reversed(graph.nodes):
            if read := frozenset(edge.port for edge in node.edges if edge in live):
                nodes.append(narrowed(node, read))
                live.update(nodes[-1].inputs.values())
        used = {edge.port for edge in live if not edge.source}
        inputs = {name: kind for name, kind in graph.inputs.items() if name in used}
        return replace(graph, inputs=inputs, nodes=tuple(reversed(nodes)), outputs=results)

    def narrowed(node: Node, read: frozenset[str]) -> Node:
        if isinstance(node.callee, Graph):
            graph = keep(node.callee, read)
            return replace(
                node,
                callee=graph,
                inputs={port: node.inputs[port] for port in graph.inputs},
                outputs={port: edge.type for port, edge in graph.outputs.items()},
            )
        op = node.callee.narrowed(read)
        given = op.outputs(node.input_types)
        return replace(node, callee=op, outputs={p: kind for p, kind in given.items() if kind})

    kept = keep(model, frozenset(outputs))
    paths = (path for path, _ in kept.walk()) if model.ties else ()
    ties = {path: model.ties[path] for path in paths if path in model.ties}
    return replace(kept, inputs=model.inputs, ties=ties)
