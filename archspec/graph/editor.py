"""Apply to one node the edits whose selectors end at it."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from archspec.graph.callees import Callee
from archspec.graph.captures import NeedsCapture
from archspec.graph.choices import Modules, callee_name, required_fields
from archspec.graph.cursor import Cursor, Pending, Position
from archspec.graph.scope import Failed, Scope, Site
from archspec.graph.wires import port_for
from archspec.spec.diagnostics import Fault, SpecError, shown, unknown
from archspec.spec.edits import Edit
from archspec.spec.expressions import Readable, equal, evaluate
from archspec.spec.schema import NodeDecl, is_offer
from archspec.spec.selectors import Step, op_word
from archspec.spec.source import Table
from archspec.spec.values import validate


@dataclass(frozen=True)
class Insert:
    edit: Edit
    side: str
    cursor: Cursor  # only later edits see the new node
    when: Any  # that of the node beside it, as this edit found it


@dataclass(frozen=True)
class Edited:
    """A node as its edits leave it, with the scope and the site to build it in."""

    node: NodeDecl
    scope: Scope
    site: Site
    edits: tuple[Edit, ...] = ()
    inserts: tuple[Insert, ...] = ()

    @property
    def setters(self) -> dict[str, Edit]:
        """The last edit that set each key."""
        return {key: edit for edit in self.edits for key in edit.changes}


@dataclass(frozen=True)
class Parameters(Readable):
    """Those of the spec or of a module, which an edit may read as `$spec.NAME` or `$self.NAME`."""

    names: Collection[str]
    scope: Scope

    def attribute(self, name: str) -> Any:
        if name not in self.names:
            raise unknown("parameter", name, self.names)
        return self.scope.value(name)

    def item(self, index: int) -> Any:
        raise Fault("parameters are read by name", "as in $spec.width")

    def __str__(self) -> str:
        return "a set of parameters"


@dataclass
class Editor:
    """For the nodes of one model or module."""

    modules: Modules
    spec: Parameters
    own: Parameters
    words: set[str] = field(default_factory=set)  # that the nodes met so far answer to

    def edit_repeat(self, node: NodeDecl, name: str, scope: Scope, site: Site) -> Edited:
        """A node with a `repeat`. Its fields and its op are edited in each iteration."""
        self.words.add(name)
        edited = Edited(node, scope, site)
        if node.repeat is None and not any("repeat" in p.edit.changes for p in site.cursor.pending):
            return edited
        for number, pending in enumerate(site.cursor.pending):
            if pending.steps == (Step(name),):
                edit = pending.edit
                changes = edit.changes.only("repeat", "in")
                if edit.changes.get("when", False) is not False:  # each iteration decides
                    changes.put("when", True, edit.place, edit.place)
                edited = self._apply(self._inserting(edited, site.cursor, number), edit, changes)
        return edited

    def edit_node(self, node: NodeDecl, at: Position, scope: Scope, site: Site) -> Edited:
        """A node without a `repeat`, or one iteration."""
        edited, cursor = Edited(node, scope, site), site.cursor
        inner: list[Pending] = []
        op = op_word(op_name(node, scope))
        self.words |= {at.name, op}
        for number, pending in enumerate(cursor.pending):
            if (rest := cursor.past(pending, at, op)).steps:
                inner.append(rest)
                continue
            edit, changes = pending.edit, pending.edit.changes.only(*pending.edit.node_keys)
            if at.index is None or pending.steps != (Step(at.name),):
                edited = self._inserting(edited, cursor, number)
            edited = self._apply(edited, edit, changes)
            if "op" in changes and op != (op := op_word(op_name(edited.node, edited.scope))):
                self.words.add(op)
                inner = []  # what the earlier edits were meant for is gone
        inside = site.below((), cursor.with_pending(inner))
        return Edited(edited.node, edited.scope, inside, edited.edits, edited.inserts)

    def _inserting(self, edited: Edited, cursor: Cursor, number: int) -> Edited:
        if not (edit := cursor.pending[number].edit).inserts:
            return edited
        later = replace(cursor, pending=cursor.pending[number + 1 :], offers={}, is_inserted=True)
        new = (Insert(edit, side, later, edited.node.when) for side in edit.inserts)
        return replace(edited, inserts=(*edited.inserts, *new))

    def _apply(self, edited: Edited, edit: Edit, changes: Table) -> Edited:
        node, site = edited.node, edited.site
        scope = self._scope(edit, edited.scope, site)
        if changes:
            table = node.table.only(*node.table)
            for key in changes:
                table.copy_from(changes, key)
            if "op" in changes:
                table = self._with_op(edited, table, changes, scope)
            if isinstance(node.repeat, dict) and not isinstance(table["repeat"], dict | None):
                table["repeat"] = dict.fromkeys(node.repeat, table["repeat"])  # the index stays
            if isinstance(changes.get("in"), dict):
                table["in"] = self._rewired(node, table, scope, site)
            try:
                node = validate(NodeDecl, table)
            except SpecError as error:
                raise site.fail(Fault(error.problems[0].message), edit.place) from None
        return replace(edited, node=node, scope=scope, edits=(*edited.edits, edit))

    def _with_op(self, edited: Edited, table: Table, changes: Table, scope: Scope) -> Table:
        """The new op keeps the fields that it takes. A module's presets stay only if needed."""
        node, site = edited.node, edited.site
        new = Callee.at(changes["op"], changes.where("op"), scope, site, self.modules)
        old = None
        if op_name(node, scope):
            old = Callee.at(node.op, node.where("op"), scope, site, self.modules)
        if old and old.name == new.name and not new.presets:
            table.copy_from(node.table, "op")
            return table
        takes = required_fields(new.definition)
        kept = (
            old.stated(node, edited.setters).keys() & takes if old else set()
        ) - new.presets.keys()
        lost = [key for key in node.fields if not (key in kept or key in changes or is_offer(key))]
        table = table.only(*(key for key in table if key not in (*lost, "nodes", "outputs")))
        for key, value in old.presets.items() if old else ():
            is_kept = takes.get(key) or (key in takes and new.name not in self.modules)
            if is_kept and key not in (*table, *new.presets):
                table.put(key, value, node.where("op"), node.where("op"))
        return table

    def _rewired(self, node: NodeDecl, table: Table, scope: Scope, site: Site) -> dict[Any, str]:
        """A mapping changes the inputs that it names, and leaves the others."""
        if "op" not in table:
            return node.references | table["in"]
        callee = Callee.at(table["op"], table.where("op"), scope, site, self.modules)
        with site.at(table.where("in")):
            former = callee.by_port(node.references)
            return callee.by_port(dict([*former.items(), *table["in"].items()]))

    def _scope(self, edit: Edit, outer: Scope, site: Site) -> Scope:
        """The names where the node stands, then the indices around it, then the spec's."""
        scope, known = outer.child(), site.cursor.indices
        readers: dict[str, Callable[[], Any]] = {}
        for name in edit.names:
            if name in ("spec", "self"):
                readers[name] = partial(replace, self.spec if name == "spec" else self.own)
            elif name in known and not outer.has(name, nodes_too=False):
                readers[name] = partial(known.get, name)
            elif not outer.has(name) and name in self.spec.names:
                readers[name] = partial(self.spec.attribute, name)
            elif name in self.own.names and name in self.spec.names:
                self._refuse_ambiguous(name, edit, site)
        for name, reader in readers.items():
            scope.define(name, reader)
        for text, root in edit.reads.items():
            port = port_for(text)
            if root in site.cursor.outer and not scope.has_node(root) and not scope.has(port):
                scope.define(port, NeedsCapture(text, root, edit.place).throw, is_node=True)
        return scope

    def _refuse_ambiguous(self, name: str, edit: Edit, site: Site) -> None:
        if self.own is self.spec:
            return
        here, outside = self.own.attribute(name), self.spec.attribute(name)
        if not equal(here, outside):
            message = f"`${name}` is {shown(outside)} in the spec, but {shown(here)} in this module"
            hint = f"write $spec.{name} for the spec's, or $self.{name} for the module's"
            raise site.fail(Fault(message, hint), edit.place)


def op_name(node: NodeDecl, scope: Scope) -> str:
    """Empty for a group, and where building the node will report why there is none."""
    with suppress(Fault, Failed):
        name = callee_name(evaluate(node.op, scope.value))
        return name if isinstance(name, str) else ""
    return ""
