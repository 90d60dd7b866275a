"""Edges that cross a module's border though it declares no input or output for them."""

import re
from collections.abc import Collection
from dataclasses import replace

from archspec.graph.choices import Modules
from archspec.graph.cursor import Cursor
from archspec.graph.ir import Edge, Graph, Node, Path, path_text
from archspec.graph.scope import Scope
from archspec.graph.wires import port_for, resolve
from archspec.spec.diagnostics import Fault, unknown
from archspec.spec.schema import ModuleDecl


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


def wanted_inside(
    module: ModuleDecl, cursor: Cursor, scope: Scope, modules: Modules, params: Collection[str]
) -> dict[str, Edge | Fault | None]:
    """By a new input's name: what edits may read inside `module`, and only `scope` has."""
    found: dict[str, Edge | Fault | None] = {}
    edits = [pending.edit for pending in cursor.pending]
    texts = {text: None for edit in edits for text in edit.references}
    texts |= {name: None for edit in edits for name in edit.names if name not in params}
    for text in texts:
        root, port = re.split(r"\W", text.strip())[0], port_for(text)
        if root == "_" or root in module.names or port in module.names:
            continue
        state = scope.state_of_node(root) or scope.state_of_node(port)
        # A node that is still to come may read this one, and only share its name with an inner one.
        if state == "waiting" and any(root in m.nodes for m in modules.values()):
            continue
        if state in ("waiting", "done"):
            try:
                found[port] = resolve(text, scope).edge
            except Fault as fault:  # which matters only if it is read
                found[port] = fault
    return found
