"""Edges that cross a module's border though it declares no input or output for them."""

from dataclasses import replace
from typing import Never

from archspec.graph.cursor import Cursor
from archspec.graph.ir import Edge, Graph, Node, Path, path_text
from archspec.graph.scope import Scope, Site
from archspec.graph.wires import port_for, resolve
from archspec.spec.diagnostics import Place, unknown


class NeedsCapture(Exception):
    """An edit reads a node outside its module, which is then built again with an input for it."""

    def __init__(self, text: str, root: str, place: Place) -> None:
        super().__init__(text)
        self.text, self.root, self.place = text, root, place

    def throw(self) -> Never:
        raise self


def exposed(node: Node, steps: Path) -> tuple[Node, Edge]:
    """`node` with an output for the edge at `steps` inside it, and that output."""
    port = "_".join(map(str, steps)) if steps else next(iter(node.outputs))
    if port not in node.outputs:
        graph = node.callee
        if not isinstance(graph, Graph):
            raise unknown("output", path_text(steps), node.outputs, f"`{graph.name}`")
        inner = next((n for n in graph.nodes if steps[: len(n.path)] == n.path), None)
        if not inner:
            names = [*node.outputs, *(path_text(n.path) for n in graph.nodes)]
            raise unknown("output or node", path_text(steps), names, f"`{graph.name}`")
        opened, edge = exposed(inner, steps[len(inner.path) :])
        nodes = tuple(opened if n is inner else n for n in graph.nodes)
        graph = replace(graph, nodes=nodes, outputs=graph.outputs | {port: edge})
        node = replace(node, callee=graph, outputs=node.outputs | {port: edge.type})
    return node, Edge(node.path, port, node.outputs[port])


def visible_inside(cursor: Cursor, scope: Scope) -> frozenset[str]:
    """The nodes outside a module that the edits on their way into it name."""
    roots = {root for pending in cursor.pending for root in pending.edit.reads.values()}
    return frozenset(root for root in roots if root in cursor.outer or scope.has_node(root))


def fetch(wanted: NeedsCapture, scope: Scope, site: Site) -> Edge | None:
    """From the caller's `scope`, or else that module asks its own caller in turn."""
    if not (scope.has_node(wanted.root) or scope.has_node(port_for(wanted.text))):
        raise wanted
    with site.at(wanted.place):
        return resolve(wanted.text, scope).edge
