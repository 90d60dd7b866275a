"""Remove whatever the wanted outputs do not need, inside each module instance too."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from archspec.graph.ir import Graph, Node, Path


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


def unread_outputs(graph: Graph, prefix: Path = ()) -> Iterator[tuple[Path, list[str]]]:
    """Those that pruning must leave, since their op makes them along with one that is read."""
    read = {*graph.outputs.values(), *(e for node in graph.nodes for e in node.inputs.values())}
    for node in graph.nodes:
        if isinstance(node.callee, Graph):
            yield from unread_outputs(node.callee, prefix + node.path)
        elif unread := [edge.port for edge in node.edges if edge not in read]:
            yield prefix + node.path, unread
