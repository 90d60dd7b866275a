"""How far each edit's selector has matched, on the way down to a node."""

import sys
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from archspec.spec.diagnostics import Place
from archspec.spec.edits import Edit
from archspec.spec.selectors import BLOCKS, Step


@dataclass(frozen=True)
class Position:
    """A node, or one iteration of it."""

    name: str
    index: int | None = None
    count: int = 0  # of iterations
    block: int | None = None


@dataclass(frozen=True)
class Pending:
    edit: Edit
    steps: tuple[Step, ...]  # those that are still to match
    is_near: bool = True  # whether the step before them matched the node just outside


@dataclass(frozen=True)
class Offer:
    """The value of a `field?`, on its way to the nodes that take that field."""

    value: Any
    place: Place
    edit: Edit | None = None


@dataclass(frozen=True)
class Cursor:
    pending: tuple[Pending, ...] = ()
    indices: dict[str, int] = field(default_factory=dict)  # of the repeats around, and the block
    offers: dict[str, Offer] = field(default_factory=dict)
    outer: frozenset[str] = frozenset()  # the nodes outside this module that edits name
    blocks: int = sys.maxsize  # in the model, if a selector counts them from the end
    edits: tuple[Edit, ...] = ()  # all, in order
    is_inserted: bool = False  # such nodes are no blocks, so that the numbers stay

    @classmethod
    def of(cls, edits: Sequence[Edit]) -> Cursor:
        return cls(tuple(Pending(edit, edit.steps) for edit in edits), edits=tuple(edits))

    def rank(self, offer: Offer) -> int:
        return self.edits.index(offer.edit) if offer.edit else -1

    def toward(self, name: str, siblings: Collection[str]) -> Cursor:
        """A name that is found right below the one before it is not looked for any deeper."""

        def is_elsewhere(pending: Pending) -> bool:
            word = pending.steps[0].word
            return pending.is_near and word != name and word in siblings

        return self.with_pending(p for p in self.pending if not is_elsewhere(p))

    def with_pending(self, pending: Iterable[Pending]) -> Cursor:
        return Cursor(
            tuple(pending),
            self.indices,
            self.offers,
            self.outer,
            self.blocks,
            self.edits,
            self.is_inserted,
        )

    def past(self, pending: Pending, at: Position, op: str) -> Pending:
        """`pending` without the steps that this node matches: a name, then `blocks` or its op."""
        steps = pending.steps
        if steps[0].word == at.name and steps[0].takes(at.index, at.count):
            steps = steps[1:]
        is_block = steps and steps[0].word == BLOCKS and at.block is not None
        if is_block and steps[0].takes(at.block, self.blocks):
            steps = steps[1:]
        if steps and steps[0].word == op:
            steps = steps[1:]
        is_near = steps is not pending.steps
        return Pending(pending.edit, steps, is_near) if is_near or pending.is_near else pending

    def within(self, words: Collection[str]) -> Hashable:
        """All that it can change in a module whose nodes, at any depth, answer to `words`."""
        live = [p for p in self.pending if all(step.word in words for step in p.steps)]
        indices = [(n, self.indices.get(n)) for pending in live for n in pending.edit.names]
        offers = [(name, repr(offer.value), offer.edit) for name, offer in self.offers.items()]
        outer = {root for p in live for root in p.edit.reads.values()} & self.outer
        return *live, *indices, *offers, *sorted(outer)
