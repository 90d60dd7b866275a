"""Lay the nodes of one model or module out flat: groups, repeats, conditions, blocks, splices."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from archspec.graph.callees import Callee
from archspec.graph.ir import Edge, Graph, Node, Path
from archspec.graph.op import MAIN, Op
from archspec.graph.params import coerce
from archspec.graph.scope import Failed, Scope, Site, each, each_of
from archspec.graph.types import EdgeType
from archspec.graph.wires import Trunk, Wire, resolve
from archspec.spec.diagnostics import Fault, unknown
from archspec.spec.expressions import evaluate, is_expression, truth
from archspec.spec.schema import ModuleDecl, NodeDecl, Output
from archspec.spec.values import Name, Natural

MAX_NODES = 200_000
_FORECAST_FROM = 4_000  # nodes: from here on, a repeat that is heading past the limit is refused

Source = Callable[[], Wire]
Outputs = dict[str, Edge | None]
# A module's instance for these parameters and input types, with its absent outputs named too.
Instantiate = Callable[[Callee, dict[str, Any], dict[str, EdgeType], Site], tuple[Graph, Outputs]]


@dataclass
class Blocks:
    """The model's blocks so far, and the nodes that wait to be spliced in before one."""

    after: list[Wire] = field(default_factory=list)
    splices: dict[str, int] = field(default_factory=dict)  # a node's name, and its block
    trunk: Wire | None = None  # what a spliced node reads as `_`
    complete: bool = True  # false once a block may have been lost to a problem

    @property
    def count(self) -> int:
        return max(len(self.after) - 1, 0)


@dataclass
class Wiring:
    """The graph of a model (which has `blocks`) or of a module, as it is being built."""

    modules: Mapping[str, ModuleDecl]
    instantiate: Instantiate
    site: Site
    root: Scope
    blocks: Blocks | None = None
    nodes: list[Node] = field(default_factory=list)
    size: int = 0
    counts: dict[Path, int] = field(default_factory=dict)  # of each repeat so far

    def body(
        self, nodes: dict[str, NodeDecl], scope: Scope, previous: Source, path: Path = ()
    ) -> dict[str, Wire]:
        """Add `nodes`, of which the first reads `previous` by default. Gives each by name."""
        spliced = [name for name, node in nodes.items() if node.before_block is not None]
        for name, node in nodes.items():
            source = partial(self._trunk, node, name) if name in spliced else previous
            build = partial(self._node, node, (*path, name), scope, source)
            with suppress(Failed), self.site.at(node.where()):
                scope.define(name, build, is_node=True)
            if name not in spliced:
                previous = partial(scope.node, name)
        if self.blocks and not path:
            scope.define("blocks", self._tappable, is_node=True)

        def wire(name: str) -> Wire:
            with self.site.at(nodes[name].where()):
                return scope.node(name)

        _, wires = each(
            lambda: each_of(spliced, lambda name: self._schedule(nodes[name], (*path, name))),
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

    def _node(self, node: NodeDecl, path: Path, outer: Scope, previous: Source) -> Wire:
        site, scope = self.site.inside(*path), outer.child()
        scope.define("_", previous, is_node=True)
        first = partial(self._read, node, next(iter(node.references)), scope, site)
        scope.define("in", first)
        try:
            with site.at(node.where("when")):
                wanted = truth(evaluate(node.when, scope.value))
            if not wanted:
                if node.op and not is_expression(node.op):
                    self._callee(node, scope, site).check_keys(node, site)
                skipped = Wire(first().edge)
                return skipped if node.repeat is None else _repeated([skipped])
            if node.repeat is not None:
                return self._repeat(node, path, scope, site)
            return self._once(node, path, scope, site)
        except Failed:
            if self.blocks and (node.nodes or node.repeat is not None):
                self.blocks.complete = False
            raise

    def _repeat(self, node: NodeDecl, path: Path, outer: Scope, site: Site) -> Wire:
        [(index, count)] = (
            node.repeat.items() if isinstance(node.repeat, dict) else [("i", node.repeat)]
        )
        with site.at(node.where("repeat")):
            coerce("repeat", Name, index)
            count = coerce("repeat", Natural, evaluate(count, outer.value))
        self.counts[path] = count
        times = math.prod(self.counts.get(path[: end + 1], 1) for end in range(len(path)))
        first = next(iter(node.references))
        chain: list[Wire] = []  # the value carried into the first iteration, then each result
        least = MAX_NODES  # that an iteration has added
        for i in range(count):
            before = self.size
            scope = outer.child()
            scope.define(index, partial(int, i))
            if chain:
                scope.define("_", partial(chain.__getitem__, -1), is_node=True)
                scope.define("in", partial(chain.__getitem__, -1))
            else:
                scope.define("in", partial(self._read, node, first, scope, site))
            if self.blocks and node.op:
                scope.define("block", lambda: self.blocks and self.blocks.count)
            carried = chain[-1] if chain else None
            result = self._once(node, (*path, i), scope, site.inside(i), carried)
            with site.at(node.where("repeat")):
                self._grow(self.size == before)  # an empty iteration takes time too
                least = min(least, self.size - before)
                if i and self.size > _FORECAST_FROM:
                    self._limit(least * times)
            chain += [result] if chain else [Wire(scope.value("in").edge), result]
        return _repeated(chain or [Wire(outer.value("in").edge)])

    def _once(
        self, node: NodeDecl, path: Path, scope: Scope, site: Site, carried: Wire | None = None
    ) -> Wire:
        """A node, or the iteration of one that follows the result `carried`."""
        first = next(iter(node.references))

        def read(key: str | int) -> Wire:
            return carried if carried and key == first else self._read(node, key, scope, site)

        if node.nodes:
            return self._group(node, path, scope, site, read, carried)

        def configured() -> tuple[Callee, Op | dict[str, Any]]:
            callee = self._callee(node, scope, site)
            return callee, callee.arguments(node, scope, site, self.modules)

        wires, (callee, arguments) = each(lambda: each_of(node.references, read), configured)
        is_block = bool(self.blocks) and isinstance(path[-1], int) and isinstance(arguments, dict)
        if is_block:
            wires[first] = self._enter_block(wires[first])
        with site.at(node.where("in")):
            ports = callee.by_port({key: wire for key, wire in wires.items() if wire.edge})
            if carried:
                first_port = next(iter(callee.by_port({first: None})))
                others = {port.name for port in callee.ports} - {first_port}
                ports |= {p: w for p, w in carried.outputs.items() if p in others and w.edge}
            inputs = {port: wire.edge for port, wire in callee.by_port(ports).items() if wire.edge}
            callee.check_inputs({port: edge.type for port, edge in inputs.items()})
        if isinstance(arguments, Op):
            return _wire(self._call_op(arguments, inputs, node, path, site))
        return self._call_module(callee, arguments, inputs, node, path, site, is_block)

    def _group(
        self,
        node: NodeDecl,
        path: Path,
        outer: Scope,
        site: Site,
        read: Callable[[str | int], Wire],
        carried: Wire | None,
    ) -> Wire:
        for key in node.fields:
            keys = ["in", "when", "repeat", "nodes", "outputs"]
            raise site.fail(unknown("key", key, keys, "a group"), node.where(key, key=True))
        if 1 in node.references:
            fault = Fault("a group has one input, or named ones", "its nodes see every outer node")
            raise site.fail(fault, node.where("in"))
        scope, first = outer.child(), next(iter(node.references))
        for name in node.references:
            if isinstance(name, str):
                again = carried and name != first and carried.outputs.get(name)
                scope.define(
                    name, partial(replace, again) if again else partial(read, name), is_node=True
                )
        wires = self.body(node.nodes or {}, scope, partial(read, first), path)
        return replace(_wire(self.outputs(node.outputs, wires, scope)), nodes=wires)

    def _call_op(
        self, op: Op, inputs: dict[str, Edge], node: NodeDecl, path: Path, site: Site
    ) -> Outputs:
        types = {port: edge.type for port, edge in inputs.items()}
        try:
            outputs = op.outputs(types)
        except Fault as fault:
            raise site.fail(fault, node.where(fault.field)) from None
        for error in op.check(**types):
            site.report(error, node.where(error.field))
        if op.passes_through(**types):
            return {MAIN: next(iter(inputs.values()))}
        self.size += 1
        self.nodes.append(Node(path, op, inputs, {p: kind for p, kind in outputs.items() if kind}))
        return {port: Edge(path, port, kind) if kind else None for port, kind in outputs.items()}

    def _call_module(
        self,
        callee: Callee,
        arguments: dict[str, Any],
        inputs: dict[str, Edge],
        node: NodeDecl,
        path: Path,
        site: Site,
        is_block: bool,
    ) -> Wire:
        types = {port: edge.type for port, edge in inputs.items()}
        with site.at(node.where("op")):
            inside = replace(site, callers=(node.where, *site.callers))
            graph, inner = self.instantiate(callee, arguments, types, inside)
            self._grow(graph.size)
        number = self.blocks.count if self.blocks and is_block else None
        made = {port: edge.type for port, edge in graph.outputs.items()}
        self.nodes.append(Node(path, graph, inputs, made, number))
        # An output that is just one of the module's inputs is wired around the module.
        result = _wire({
            port: edge and (Edge(path, port, edge.type) if edge.source else inputs[edge.port])
            for port, edge in inner.items()
        })  # fmt: skip
        if self.blocks and is_block:
            self.blocks.after.append(Wire(result.edge))
        return result

    def _callee(self, node: NodeDecl, scope: Scope, site: Site) -> Callee:
        with site.at(node.where("op")):
            return Callee.find(evaluate(node.op, scope.value), self.modules)

    def _read(self, node: NodeDecl, key: str | int, scope: Scope, site: Site) -> Wire:
        with site.at(node.where("in", key)):
            return resolve(node.references[key], scope)

    def _grow(self, count: int) -> None:
        if self.size > MAX_NODES:
            raise Failed
        self.size += count
        self._limit(self.size)

    def _limit(self, size: int) -> None:
        if size > MAX_NODES:
            self.size = size
            raise Fault(f"a model may have {MAX_NODES:,} nodes at most", "repeat fewer times")

    def _tappable(self) -> Wire:
        assert self.blocks
        if not self.blocks.complete:
            raise Failed
        return Wire(nodes={"after": Trunk(items=self.blocks.after)})

    def _schedule(self, node: NodeDecl, path: Path) -> None:
        site = self.site.inside(*path)
        with site.at(node.where("before_block")):
            if not self.blocks or len(path) > 1:
                raise Fault("only a top-level node of the model can have `before_block:`")
            block = coerce("before_block", Natural, evaluate(node.before_block, self.root.value))
        with site.at(node.where("when")):
            if truth(evaluate(node.when, self.root.value)):
                self.blocks.splices[str(path[0])] = block

    def _enter_block(self, trunk: Wire) -> Wire:
        """The next block's first input, after any nodes that are spliced in before it."""
        assert self.blocks
        if not self.blocks.after:
            self.blocks.after.append(Wire(trunk.edge))
        for name, block in self.blocks.splices.items():
            if block == self.blocks.count:
                self.blocks.trunk = trunk
                trunk = self.root.node(name)
        self.blocks.trunk = None
        return trunk

    def _trunk(self, node: NodeDecl, name: str) -> Wire:
        if not self.blocks or not self.blocks.complete:
            raise Failed
        if not self.blocks.trunk:
            block, count = self.blocks.splices.get(name), self.blocks.count
            message = (
                f"cannot splice `{name}` in before block {block}: only {count} blocks have run"
            )
            fault = Fault(message, f"blocks are counted from 0 here: choose less than {count}")
            raise self.site.inside(name).fail(fault, node.where("before_block"))
        return self.blocks.trunk


def _wire(outputs: Outputs) -> Wire:
    """The first output is the node's own value."""
    return Wire(next(iter(outputs.values())), {port: Wire(e) for port, e in outputs.items()})


def _repeated(chain: list[Wire]) -> Wire:
    return replace(chain[-1], nodes={"after": Wire(items=chain)}, items=chain[1:])
