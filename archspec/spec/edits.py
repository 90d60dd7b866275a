"""The form of `edit:`: selectors, each with the changes to make to the nodes that it matches."""

import re
import textwrap
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from archspec.spec.diagnostics import Fault, Place, Problem, SpecError, shown
from archspec.spec.expressions import names_in, texts_in
from archspec.spec.schema import NodeDecl, is_offer, walk
from archspec.spec.selectors import BLOCKS, Step, parse_selector
from archspec.spec.source import Table
from archspec.spec.values import validate

SIDES = ("before", "after")
_SHIPPED = "_shipped"  # marks a family's own edits in a stored spec
_REFUSED = {
    "nodes": "make the group a module, and name that in `op:`",
    "outputs": "restate the group under `nodes:`",
    "before_block": "restate the node under `nodes:`",
}


@dataclass(frozen=True, eq=False)
class Edit:
    selector: str
    steps: tuple[Step, ...]
    changes: Table
    place: Place
    inserts: dict[str, NodeDecl] = field(default_factory=dict)  # by side
    is_own: bool = True  # the user's, and neither a shipped file's nor a stored spec's
    is_shipped: bool = False  # a family's own, also in a stored spec

    @cached_property
    def names(self) -> list[str]:
        """Those that its values read with `$`."""
        return names_in(self.changes)

    @cached_property
    def reads(self) -> dict[str, str]:
        """Whatever in it may refer to a node, and the name that this starts with."""
        inserted = [node.references for node in walk(self.inserts)]
        texts = [*texts_in([self.changes.get("in"), inserted]), *self.names]
        return {text: re.split(r"\W", text.strip())[0] for text in texts if text != "_"}

    @cached_property
    def node_keys(self) -> list[str]:
        """The keys that it sets on the node itself."""
        return [key for key in self.changes if key not in (*SIDES, "shared", "as")]

    @property
    def counts_blocks_from_the_end(self) -> bool:
        return any(step.word == BLOCKS and step.counts_from_the_end for step in self.steps)

    @property
    def only_offers(self) -> bool:
        return all(map(is_offer, self.changes))

    @property
    def summary(self) -> str:
        return textwrap.shorten(str(self), 80, placeholder=" ...")

    def __str__(self) -> str:
        return f"{self.selector}: {shown(self.changes)}"


def read_edits(section: Any, place: Place) -> tuple[Edit, ...]:
    """From a mapping, or from a list of mappings, in which a selector may come twice."""
    edits: list[Edit] = []
    problems: list[Problem] = []
    for part in section if isinstance(section, list | tuple) else [section]:
        if not isinstance(part, dict) or not all(isinstance(key, str) for key in part):
            hint = "as in `blocks[2::3].attn: {window: 4}`"
            raise SpecError([Problem(place, "`edit` maps selectors to their changes", hint)])
        table = part if isinstance(part, Table) else Table.of(place, part)
        for selector in table:
            try:
                edits.append(_edit(selector, table))
            except Fault as fault:
                problems.append(fault.at(table.where(selector, key=True)))
            except SpecError as error:
                problems += error.problems
    if problems:
        raise SpecError(problems)
    return tuple(edits)


def written(edits: tuple[Edit, ...]) -> dict[str, Any] | list[dict[str, Any]]:
    """What `read_edits` reads back."""
    each = [{e.selector: e.changes | ({_SHIPPED: True} if e.is_shipped else {})} for e in edits]
    mapping = {**entry for entry in each}
    return mapping if len(mapping) == len(each) else each


def _edit(selector: str, table: Table) -> Edit:
    steps, changes = parse_selector(selector), _long_form(table, selector)
    is_shipped = _SHIPPED in changes
    changes = changes.only(*(key for key in changes if key != _SHIPPED))
    if not changes:
        raise Fault(f"the edit of `{selector}` is empty", "give it a field, or remove it")
    for key in changes.keys() & _REFUSED:
        place = changes.where(key, key=True)
        raise SpecError([Problem(place, f"an edit cannot set `{key}`", _REFUSED[key])])
    if "repeat" in changes and (steps[-1].part or not steps[-1].is_name):
        raise Fault("`repeat` belongs to a whole node", "select it by its name, with no index")
    inserts = {s: validate(NodeDecl, _long_form(changes, s)) for s in SIDES if s in changes}
    for side, node in inserts.items():
        if "as" in node.table:
            hint = f"as in {{{side}: ..., as: {shown(node.table['as'])}}}"
            message = f"`as` goes beside `{side}`, and not inside it"
            raise SpecError([Problem(node.where("as", key=True), message, hint)])
        if node.before_block is not None:
            raise Fault(f"a node under `{side}` has its place", "remove `before_block`")
    word = changes.get("as")
    if "as" in changes and not (
        len(inserts) == 1 and re.fullmatch(r"[a-z]\w*", str(word), re.ASCII)
    ):
        raise Fault("`as` is a word for the name of one inserted node", "as in `as: gate`")
    any_node = Table.of(changes.place, {"op": ""})
    for key in changes:
        any_node.copy_from(changes, key)
    validate(NodeDecl, any_node)
    return Edit(
        selector, steps, changes, table.where(selector, key=True), inserts, is_shipped=is_shipped
    )


def _long_form(table: Table, key: str) -> Table:
    """A bare word is an op, as under `nodes:`."""
    value, place = table[key], table.where(key)
    if isinstance(value, Table):
        return value
    if not isinstance(value, str):
        hint = "write {FIELD: VALUE}, or name an op; {when: false} leaves a node out"
        raise SpecError([Problem(place, f"`{key}` cannot be {shown(value)}", hint)])
    return Table.of(place, {"op": value})
