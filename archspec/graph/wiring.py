"""Lay the nodes of one model or module out flat: groups, repeats, conditions, splices, inserts."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from archspec.graph.blocks import Blocks
from archspec.graph.builder import MAX_NODES, Builder, Instance
from archspec.graph.callees import Callee, offers_at
from archspec.graph.captures import NeedsCapture, fetch, visible_inside
from archspec.graph.cursor import Cursor, Position
from archspec.graph.editor import Edited, Editor, op_name
from archspec.graph.ir import Edge, EditEffect, Path
from archspec.graph.op import MAIN, Op
from archspec.graph.params import coerce
from archspec.graph.scope import Failed, Scope, Site, each, each_of
from archspec.graph.types import EdgeType
from archspec.graph.unfinished import OpenGroup, Unfinished
from archspec.graph.wires import Outputs, Wire, port_for, resolve
from archspec.spec.diagnostics import Fault, unknown
from archspec.spec.expressions import evaluate, is_expression, truth
from archspec.spec.schema import NodeDecl, Output, is_offer
from archspec.spec.selectors import Step
from archspec.spec.values import Name, Natural

MAX_INSERTS = 50  # beside one node; edits that match each other's inserts double them
_FORECAST_FROM = 4_000  # nodes: from here on, a repeat that is heading past the limit is refused

Source = Callable[[], Wire]
Types = dict[str, EdgeType | None]  # of a module's inputs
# A module's instance. The words that its nodes answer to are added to the set, also if it fails.
Instantiate = Callable[[Callee, dict[str, Any], Types, Site, set[str]], Instance]


@dataclass
class Wiring:
    """The graph of a model (which has `blocks`) or of a module, as it is being built."""

    editor: Editor
    instantiate: Instantiate
    site: Site
    root: Scope
    blocks: Blocks | None = None
    builder: Builder = field(default_factory=Builder)
    unfinished: Unfinished = field(default_factory=Unfinished)
    counts: dict[Path, int] = field(default_factory=dict)  # of each repeat so far
    inserted: int = 0  # beside the latest node that is no insert itself

    def body(
        self,
        nodes: dict[str, NodeDecl],
        scope: Scope,
        previous: Source,
        cursor: Cursor,
        path: Path = (),
    ) -> dict[str, Wire]:
        """Add `nodes`, of which the first reads `previous` by default. Gives each by name."""
        spliced = [name for name, node in nodes.items() if node.before_block is not None]
        for name, node in nodes.items():
            source = partial(self._trunk, node, name) if name in spliced else previous
            own = cursor.toward(name, nodes)
            build = partial(self._node, node, (*path, name), scope, source, own)
            with suppress(Failed), self.site.at(node.where()):
                follow = partial(self.unfinished.follow, (*path, name))
                scope.define(name, build, is_node=True, follow=follow)
            if name not in spliced:
                previous = partial(scope.node, name)
            self.builder.names.add((*path, name))
        if self.blocks and not path:
            scope.define("blocks", self.blocks.taps, is_node=True)

        def wire(name: str) -> Wire:
            with self.site.at(nodes[name].where()):
                return scope.node(name)

        _, wires = each(
            lambda: each_of(
                spliced, lambda name: self._schedule(nodes[name], (*path, name), cursor)
            ),
            lambda: each_of([name for name in nodes if name not in spliced], wire),
        )
        # A splice whose block never came is reported as it is read here.
        each_of([name for name in spliced if self.blocks and name in self.blocks.splices], wire)
        return wires

    def outputs(
        self, outputs: Mapping[str, Output] | None, wires: dict[str, Wire], scope: Scope
    ) -> Outputs:
        """The declared outputs, or else the last node as the only one."""
        if not outputs:
            return {MAIN: list(wires.values())[-1].edge}

        def edge(name: str) -> Edge | None:
            with self.site.at(outputs[name].where("when")):
                if not truth(evaluate(outputs[name].when, scope.value)):
                    return None
            with self.site.at(outputs[name].where("from")):
                return resolve(outputs[name].source, scope).edge

        return each_of(outputs, edge)

    def _node(
        self, node: NodeDecl, path: Path, outer: Scope, previous: Source, cursor: Cursor
    ) -> Wire:
        site, scope, name = self.site.below(path, cursor), outer.child(), str(path[-1])
        scope.define("_", previous, is_node=True)
        scope.define("in", partial(_first, node, scope, site))
        try:
            edited = self.editor.edit_repeat(node, name, scope, site)
            if edited.node.repeat is None:
                edited = self.editor.edit_node(node, Position(name), scope, site)
            if edited.edits:
                edited = _reading(edited, None)
            if not _holds(edited.node.when, edited):
                return self._left_out(edited, path)
            build = self._once if edited.node.repeat is None else self._repeat
            return self._with_inserts(edited, path, build)
        except Failed:
            if self.blocks and (node.nodes or node.repeat is not None):
                self.blocks.complete = False
            raise

    def _left_out(self, edited: Edited, path: Path) -> Wire:
        node, scope, site = edited.node, edited.scope, edited.site
        # An expression need not name an op while its node is off.
        is_edited = "when" in edited.setters and edited.setters.keys() & node.fields.keys()
        if node.op and (not is_expression(node.op) or (is_edited and op_name(node, scope))):
            self._callee(edited).check_keys(node, site)
        skipped = self._with_inserts(edited, path, None)
        if node.repeat is None:
            return skipped
        return skipped.instead_of(Wire.of_repeat([Wire(scope.value("in").edge)]))

    def _with_inserts(
        self,
        edited: Edited,
        path: Path,
        build: Callable[[Edited, Path, Wire | None], Wire] | None,
        carried: Wire | None = None,
    ) -> Wire:
        """The node, unless it is left out, between those that edits put before and after it."""
        inserts = [i for i in edited.inserts if build or _holds(i.when, edited)]
        is_declared = not edited.site.cursor.is_inserted

        def through(side: str, wire: Wire) -> Wire:
            if is_declared:
                self.inserted = 0
            for insert in [insert for insert in inserts if insert.side == side]:
                self.inserted += 1
                if self.inserted > MAX_INSERTS:
                    message = f"edits may insert {MAX_INSERTS} nodes beside one node at most"
                    hint = "an edit also matches the nodes that earlier ones have inserted"
                    raise self.site.fail(Fault(message, hint), insert.edit.place)
                scope, node = edited.scope.child(), insert.edit.inserts[side]
                if side == "after" and isinstance(path[-1], str):
                    scope.define(path[-1], partial(replace, wire), is_node=True)
                own = self.builder.name_beside(path, str(insert.edit.changes.get("as", side)))
                new = self._node(node, own, scope, partial(replace, wire), insert.cursor)
                self.builder.effects.append(EditEffect(own, insert.edit, new.edge == wire.edge))
                wire = new.instead_of(wire)
            return wire

        if any(insert.side == "before" for insert in inserts):
            carried = through("before", carried or Wire(_input(edited).edge))
            edited = _reading(edited, carried)
        if build:
            result = build(edited, path, carried)
        else:
            result = carried or Wire(_input(edited).edge)
            self.builder.note_left_out(edited, path, "when")
        return through("after", result)

    def _repeat(self, edited: Edited, path: Path, first: Wire | None) -> Wire:
        node, site, builder = edited.node, edited.site, self.builder
        [(index, count)] = (
            node.repeat.items() if isinstance(node.repeat, dict) else [("i", node.repeat)]
        )
        with site.at(node.where("repeat")):
            coerce("repeat", Name, index)
            count = coerce("repeat", Natural, evaluate(count, edited.scope.value))
        if not count:
            self.builder.note_left_out(edited, path, "repeat")
        self.counts[path] = count
        times = math.prod(self.counts.get(path[: end + 1], 1) for end in range(len(path)))
        chain: list[Wire] = []  # the value carried into the first iteration, then each result
        least = MAX_NODES  # that an iteration has added
        for i in range(count):
            before = builder.size
            scope = edited.scope.child()
            scope.define(index, partial(int, i))
            if chain:
                scope.define("_", partial(chain.__getitem__, -1), is_node=True)
            carried = chain[-1] if chain else first
            scope.define(
                "in", partial(replace, carried) if carried else partial(_first, node, scope, site)
            )
            cursor = replace(site.cursor, indices=site.cursor.indices | {index: i})
            at = Position(str(path[-1]), i, count)
            with self.unfinished.building(path, chain):
                inside = site.below((i,), cursor)
                result = self._iteration(node, (*path, i), at, scope, inside, carried)
            with site.at(node.where("repeat")):
                builder.grow(builder.size == before)  # an empty iteration takes time too
                least = min(least, builder.size - before)
                if i and builder.size > _FORECAST_FROM:
                    builder.limit(least * times)
            chain += [result] if chain else [Wire(scope.value("in").edge), result]
        return Wire.of_repeat(chain or [Wire(_input(edited).edge)])

    def _iteration(
        self,
        node: NodeDecl,
        path: Path,
        at: Position,
        scope: Scope,
        site: Site,
        carried: Wire | None,
    ) -> Wire:
        blocks = None if site.cursor.is_inserted else self.blocks
        if blocks and node.op:
            scope.define("block", lambda: blocks.count)
            for key in list(node.references)[bool(carried) :]:
                with suppress(Failed):
                    _read(node, key, scope, site)  # which may run other blocks first
            if op_name(node, scope) in self.editor.modules:
                at = replace(at, block=blocks.count)
                indices = site.cursor.indices | {"block": blocks.count}
                site = replace(site, cursor=replace(site.cursor, indices=indices))
        edited = self.editor.edit_node(node, at, scope, site)
        if _leaves_the_chain(node, edited):
            wire = _first(edited.node, edited.scope, site)
            carried = wire.instead_of(carried or Wire())
            edited = _reading(edited, carried)
        is_wanted = "when" not in edited.setters or _holds(edited.node.when, edited)
        if not blocks or at.block is None:
            return self._with_inserts(edited, path, self._once if is_wanted else None, carried)
        trunk = blocks.enter(_input(edited), self.root.node).instead_of(carried or Wire())
        build = partial(self._once, block=at.block) if is_wanted else None
        return blocks.leave(self._with_inserts(edited, path, build, trunk))

    def _once(
        self, edited: Edited, path: Path, carried: Wire | None, block: int | None = None
    ) -> Wire:
        """A node or an iteration. `carried` takes the place of its first input."""
        node, scope, site = edited.node, edited.scope, edited.site
        first = next(iter(node.references))

        def read(key: str | int) -> Wire:
            return carried if carried and key == first else _read(node, key, scope, site)

        if node.nodes:
            self.builder.note_edits(edited, path)
            return self._group(edited, path, read, carried)

        def configured() -> tuple[Callee, Op | dict[str, Any], Site]:
            callee = self._callee(edited)
            offers = offers_at(node, scope, site, edited.setters)
            taken, inside = callee.take(offers, node, site, edited.setters)
            self.builder.note_offers(taken, path)
            return callee, callee.arguments(node, scope, site, self.editor.modules, taken), inside

        wires, (callee, arguments, inside) = each(
            lambda: each_of(node.references, read), configured
        )
        with site.at(node.where("in")):
            ports = callee.by_port({key: wire for key, wire in wires.items() if wire.edge})
            if carried:
                first_port = next(iter(callee.by_port({first: None})))
                others = {port.name for port in callee.ports} - {first_port}
                ports |= {p: w for p, w in carried.outputs.items() if p in others and w.edge}
            inputs = {port: wire.edge for port, wire in callee.by_port(ports).items() if wire.edge}
            callee.check_inputs({port: edge.type for port, edge in inputs.items()})
        if isinstance(arguments, Op):
            result = self.builder.add_op(arguments, inputs, node, path, site)
            self.builder.note_edits(edited, path, result.edge in inputs.values())
            return result
        cursor = replace(inside.cursor, outer=visible_inside(site.cursor, scope))
        inside = replace(inside, callers=(node.where, *site.callers), cursor=cursor)
        with site.at(node.where("op")):
            instance, inputs = self._instance(callee, arguments, dict(inputs), scope, inside)
            result = self.builder.add_module(instance, inputs, path, block)
        self.builder.note_edits(edited, path, result.edge in inputs.values(), instance.unread)
        return result

    def _instance(
        self, callee: Callee, arguments: dict[str, Any], inputs: Outputs, scope: Scope, site: Site
    ) -> tuple[Instance, dict[str, Edge]]:
        """With its inputs, which are more than it declares if an edit reads an outer node."""
        types = {port: edge.type if edge else None for port, edge in inputs.items()}
        try:
            instance = self.instantiate(callee, arguments, types, site, self.editor.words)
        except NeedsCapture as wanted:
            more = inputs | {port_for(wanted.text): fetch(wanted, scope, site)}
            return self._instance(callee, arguments, more, scope, site)
        return instance, {port: edge for port, edge in inputs.items() if edge}

    def _group(
        self, edited: Edited, path: Path, read: Callable[[str | int], Wire], carried: Wire | None
    ) -> Wire:
        node, site = edited.node, edited.site
        for key in [key for key in node.fields if not is_offer(key)]:
            keys = ["in", "when", "repeat", "nodes", "outputs"]
            raise site.fail(unknown("key", key, keys, "a group"), node.where(key, key=True))
        if 1 in node.references:
            fault = Fault("a group has one input, or named ones", "its nodes see every outer node")
            raise site.fail(fault, node.where("in"))
        scope, first = edited.scope.child(), next(iter(node.references))
        for name in node.references:
            if isinstance(name, str):
                again = carried and name != first and carried.outputs.get(name)
                scope.define(
                    name, partial(replace, again) if again else partial(read, name), is_node=True
                )
        cursor = replace(site.cursor, offers=offers_at(node, edited.scope, site, edited.setters))
        group = OpenGroup(scope, node.nodes or {}, node.outputs or [MAIN])
        with self.unfinished.building(path, group):
            wires = self.body(node.nodes or {}, scope, partial(read, first), cursor, path)
        return replace(Wire.of(self.outputs(node.outputs, wires, scope)), nodes=wires)

    def _callee(self, edited: Edited) -> Callee:
        node, modules = edited.node, self.editor.modules
        callee = Callee.at(node.op, node.where("op"), edited.scope, edited.site, modules)
        return callee.without_presets(edited.setters)

    def _schedule(self, node: NodeDecl, path: Path, cursor: Cursor) -> None:
        site = self.site.inside(*path)
        with site.at(node.where("before_block")):
            if not self.blocks or len(path) > 1:
                raise Fault("only a top-level node of the model can have `before_block:`")
            block = coerce("before_block", Natural, evaluate(node.before_block, self.root.value))
        with site.at(node.where("when")):
            here = [p.edit.changes for p in cursor.pending if p.steps == (Step(str(path[0])),)]
            is_edited = any(changes.get("when", False) is not False for changes in here)
            if is_edited or truth(evaluate(node.when, self.root.value)):
                self.blocks.splices[str(path[0])] = block

    def _trunk(self, node: NodeDecl, name: str) -> Wire:
        if not self.blocks:
            raise Failed
        with self.site.inside(name).at(node.where("before_block")):
            return self.blocks.spliced_input(name)


def _holds(when: Any, edited: Edited) -> bool:
    if when is True:
        return True
    with edited.site.at(edited.node.where("when")):
        return truth(evaluate(when, edited.scope.value))


def _reading(edited: Edited, wire: Wire | None) -> Edited:
    """With `$in` as `wire`, or else as the first input that the node now names."""
    scope = edited.scope.child()
    first = partial(_first, edited.node, scope, edited.site)
    scope.define("in", partial(replace, wire) if wire else first)
    return replace(edited, scope=scope)


def _input(edited: Edited) -> Wire:
    with edited.site.at(edited.node.where("in")):
        return edited.scope.value("in")


def _leaves_the_chain(node: NodeDecl, edited: Edited) -> bool:
    """Whether an edit gives this iteration another first input than the result before it."""
    if not (edit := edited.setters.get("in")):
        return False
    [(port, name), *_], [declared, *_] = edited.node.references.items(), node.references.values()
    is_named = not isinstance(edit.changes["in"], dict) or port in edit.changes["in"]
    return name != declared or (is_named and edit.steps[-1].part is not None)


def _first(node: NodeDecl, scope: Scope, site: Site) -> Wire:
    return _read(node, next(iter(node.references)), scope, site)


def _read(node: NodeDecl, key: str | int, scope: Scope, site: Site) -> Wire:
    with site.at(node.where("in", key)):
        return resolve(node.references[key], scope)
