"""What a node's name stands for, and how a reference such as `down[0].stage[-1]` finds an edge."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from archspec.graph.ir import Edge, Path
from archspec.graph.scope import Scope
from archspec.spec.diagnostics import Fault, unknown
from archspec.spec.expressions import Readable, evaluate_index, parse_reference

SIZES = ("width", "rows", "cols", "prefix", "count", "channels", "height", "classes", "heads")

Outputs = dict[str, Edge | None]


class _PastTheEnd(Fault):
    """An index that `?` forgives."""


@dataclass(frozen=True)
class Wire(Readable):
    """An edge, unless it is absent, with whatever else can be reached under the same name."""

    edge: Edge | None = None
    outputs: dict[str, Wire] = field(default_factory=dict)
    nodes: dict[str, Wire] = field(default_factory=dict)  # of a group
    items: list[Wire] | None = None  # of a repeat
    inside: Callable[[Path], Edge] | None = None  # of a module: the edge at a path in it

    @classmethod
    def of(cls, outputs: Outputs) -> Wire:
        """The first output is the node's own value."""
        return cls(next(iter(outputs.values())), {port: cls(e) for port, e in outputs.items()})

    @classmethod
    def of_repeat(cls, chain: list[Wire]) -> Wire:
        """From the value carried into the first iteration, and then each one's result."""
        return replace(chain[-1], nodes={"after": cls(items=chain)}, items=chain[1:])

    def instead_of(self, other: Wire) -> Wire:
        """This edge, with all else that can be reached through `other`."""
        main = {port: Wire(self.edge) for port in list(other.outputs)[:1]}
        return replace(other, edge=self.edge, outputs=other.outputs | main)

    def member(self, name: str) -> Wire:
        members = self.nodes | self.outputs
        if name not in members:
            raise unknown("output or node", name, members)
        return members[name]

    def attribute(self, name: str) -> Any:
        kind = self.edge and self.edge.type
        facts = {size: getattr(kind, size) for size in SIZES if hasattr(kind, size)}
        facts |= {"present": self.edge is not None, **self.nodes, **self.outputs}
        if name not in facts:
            raise unknown("property", name, facts, str(self))
        return facts[name]

    def item(self, index: int) -> Wire:
        if self.items is None:
            raise Fault(f"there is no [{index}] here: only a repeated node has iterations")
        if not -len(self.items) <= index < len(self.items):
            message = f"there is no [{index}] among {len(self.items)} items, counted from 0"
            raise _PastTheEnd(message, "end the reference with ? if it may be absent")
        return self.items[index]

    def __str__(self) -> str:
        return str(self.edge.type) if self.edge else "an absent input"


@dataclass(frozen=True)
class BlockOutputs(Wire):
    """`blocks.after`: item n is the output of the n-th block, and item 0 the first one's input."""

    def item(self, index: int) -> Wire:
        last = len(self.items or ()) - 1
        if last < 0:
            raise Fault("no block has run before this node", "move the node below the blocks")
        if not 0 <= index <= last:
            message = f"cannot tap after block {index}: the last block before this node is {last}"
            raise _PastTheEnd(message, f"blocks are counted from 1 here: choose {last} or less")
        return super().item(index)


def port_for(text: str) -> str:
    """The name under which a module gets an outer node that an edit reads inside it."""
    return re.sub(r"\W+", "_", text.replace("-", " minus ")).strip("_")


def resolve(text: str, scope: Scope) -> Wire:
    reference = parse_reference(text)
    if not scope.has_node(reference.root) and scope.has_node(port := port_for(text)):
        return scope.node(port)
    written = (s if isinstance(s, str) else evaluate_index(s, scope.value) for s in reference.steps)
    wire: Wire
    wire, steps = scope.reach(reference.root, tuple(written))
    try:
        for number, step in enumerate(steps, 1):
            if isinstance(step, int):
                wire = wire.item(step)
                continue
            if step not in wire.outputs:
                if reference.optional and number == len(steps) and not wire.nodes:
                    return Wire()
                if wire.inside and step not in wire.nodes:
                    return Wire(wire.inside(steps[number - 1 :]))
            wire = wire.member(step)
    except _PastTheEnd:
        if reference.optional:
            return Wire()
        raise
    return wire
