"""The nodes of one graph as they are added, with what edits did to them, within the size limit."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial

from archspec.graph.captures import exposed
from archspec.graph.cursor import Offer
from archspec.graph.editor import Edited
from archspec.graph.ir import Edge, EditEffect, Graph, Node, Path
from archspec.graph.op import MAIN, Op
from archspec.graph.scope import Failed, Site
from archspec.graph.wires import Outputs, Wire
from archspec.spec.diagnostics import Fault
from archspec.spec.expressions import evaluate, truth
from archspec.spec.schema import NodeDecl, is_offer

MAX_NODES = 200_000


@dataclass(frozen=True)
class Instance:
    """A module, for one set of parameters, input types and edits."""

    graph: Graph
    outputs: Outputs  # the absent ones too
    effects: list[EditEffect]
    unread: set[str]  # its parameters that nothing asked for


@dataclass
class Builder:
    nodes: list[Node] = field(default_factory=list)
    effects: list[EditEffect] = field(default_factory=list)
    names: set[Path] = field(default_factory=set)  # taken, also by nodes that are left out
    size: int = 0

    def add_op(
        self, op: Op, inputs: dict[str, Edge], node: NodeDecl, path: Path, site: Site
    ) -> Wire:
        types = {port: edge.type for port, edge in inputs.items()}
        try:
            outputs = op.outputs(types)
        except Fault as fault:
            raise site.fail(fault, node.where(fault.field)) from None
        for error in op.check(**types):
            site.report(error, node.where(error.field))
        if op.passes_through(**types):
            return Wire.of({MAIN: next(iter(inputs.values()))})
        self.size += 1
        self.nodes.append(Node(path, op, inputs, {p: kind for p, kind in outputs.items() if kind}))
        return Wire.of({p: Edge(path, p, kind) if kind else None for p, kind in outputs.items()})

    def add_module(
        self, instance: Instance, inputs: dict[str, Edge], path: Path, block: int | None
    ) -> Wire:
        self.grow(instance.graph.size)
        made = {port: edge.type for port, edge in instance.graph.outputs.items()}
        self.nodes.append(Node(path, instance.graph, inputs, made, block))
        self.effects += [effect._replace(path=path + effect.path) for effect in instance.effects]
        # An output that is just one of the module's inputs is wired around the module.
        result = Wire.of({
            port: edge and (Edge(path, port, edge.type) if edge.source else inputs[edge.port])
            for port, edge in instance.outputs.items()
        })  # fmt: skip
        return replace(result, inside=partial(self._expose, len(self.nodes) - 1))

    def _expose(self, number: int, steps: Path) -> Edge:
        self.nodes[number], edge = exposed(self.nodes[number], steps)
        return edge

    def note_edits(
        self, edited: Edited, path: Path, is_gone: bool = False, unread: Collection[str] = ()
    ) -> None:
        """Of a node that is built, which `is_gone` if it only hands on an input."""
        for edit in edited.edits:
            is_shared = None
            if "shared" in edit.changes:
                with edited.site.at(edit.changes.where("shared")):
                    is_shared = truth(evaluate(edit.changes["shared"], edited.scope.value))
            if is_shared is not None or not all(map(is_offer, edit.node_keys)):
                idle = frozenset(key for key in edit.changes if key in unread)
                is_left_out = is_gone and "op" in edit.changes
                self.effects.append(EditEffect(path, edit, is_left_out, is_shared, idle))

    def note_offers(self, taken: dict[str, Offer], path: Path) -> None:
        self.effects += [
            EditEffect(path, o.edit, offer=f"{key}?") for key, o in taken.items() if o.edit
        ]

    def note_left_out(self, edited: Edited, path: Path, key: str) -> None:
        """Of a node that its `when` or its `repeat` leaves out."""
        setting = [edit for edit in edited.edits if key in edit.changes]
        self.effects += [EditEffect(path, edit, is_left_out=True) for edit in setting]

    def name_beside(self, path: Path, side: str) -> Path:
        """`attn_after`, or `body_3_after` beside an iteration; a second one is `attn_after2`."""
        at = -1 if isinstance(path[-1], str) else -2
        stem, number = "_".join(map(str, (*path[at:], side))), 1
        while (new := (*path[:at], f"{stem}{number if number > 1 else ''}")) in self.names:
            number += 1
        self.names.add(new)
        return new

    def grow(self, count: int) -> None:
        if self.size > MAX_NODES:
            raise Failed
        self.size += count
        self.limit(self.size)

    def limit(self, size: int) -> None:
        if size > MAX_NODES:
            self.size = size
            raise Fault(f"a model may have {MAX_NODES:,} nodes at most", "repeat fewer times")
