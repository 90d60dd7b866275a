"""Elaborate each module once for each set of parameters, input types and edits inside it."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from archspec.graph.builder import Instance
from archspec.graph.callees import Callee
from archspec.graph.captures import NeedsCapture
from archspec.graph.choices import Modules
from archspec.graph.cursor import Offer
from archspec.graph.editor import Editor, Parameters
from archspec.graph.ir import Edge, Graph
from archspec.graph.params import default_of, enforce
from archspec.graph.scope import Failed, Scope, Site, each, each_of
from archspec.graph.wires import Wire
from archspec.graph.wiring import Types, Wiring
from archspec.spec.diagnostics import Fault

MAX_MODULE_DEPTH = 20
MAX_INSTANCES = 2_000


@dataclass
class Instances:
    modules: Modules
    spec: Parameters
    # By the call, then by the words inside, then by the edits that could match among those.
    done: dict[str, dict[frozenset[str], dict[Hashable, Instance | NeedsCapture | None]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(dict))
    )
    count: int = 0
    using: list[str] = field(default_factory=list)

    def get(
        self,
        callee: Callee,
        arguments: dict[str, Any],
        types: Types,
        site: Site,
        met: set[str],
    ) -> Instance:
        if callee.name in self.using:
            cycle = " -> ".join([*self.using[self.using.index(callee.name) :], callee.name])
            hint = "there is no recursion: write a U as a repeated `down` and `up` group"
            raise Fault(f"module `{callee.name}` uses itself: {cycle}", hint)
        if len(self.using) == MAX_MODULE_DEPTH:
            raise Fault(f"modules may nest {MAX_MODULE_DEPTH} deep at most")
        variants = self.done[repr([callee.name, arguments, types])]
        for words, known in variants.items():
            if (key := site.cursor.within(words)) in known:
                instance = known[key]
                break
        else:
            self._count_one()
            editor = self._editor(callee)
            self.using.append(callee.name)
            try:
                instance = self._elaborate(callee, arguments, types, editor, site)
            except Failed:
                instance = None
            except NeedsCapture as wanted:
                instance = wanted
            self.using.pop()
            words = frozenset(editor.words)
            variants[words][site.cursor.within(words)] = instance
        met |= words
        if not isinstance(instance, Instance):
            raise instance or Failed
        return instance

    def _count_one(self) -> None:
        self.count += 1
        if self.count == MAX_INSTANCES + 1:
            raise Fault(f"a model may use modules in {MAX_INSTANCES:,} different ways at most")
        if self.count > MAX_INSTANCES:
            raise Failed

    def _editor(self, callee: Callee) -> Editor:
        own = Parameters(self.modules[callee.name].params, Scope())
        return Editor(self.modules, self.spec, own)

    def _elaborate(
        self,
        callee: Callee,
        arguments: dict[str, Any],
        types: Types,
        editor: Editor,
        site: Site,
    ) -> Instance:
        module, scope = self.modules[callee.name], editor.own.scope
        for name, param in module.params.items():
            compute: Callable[[], Any] = partial(default_of, name, param, scope, site, self.modules)
            scope.define(name, partial(arguments.get, name) if name in arguments else compute)
        present = {name: kind for name, kind in types.items() if kind}
        for name in dict.fromkeys(port.name for port in callee.ports) | types:
            edge = Edge((), name, present[name]) if name in present else None
            with site.at(module.where("inputs")):
                scope.define(name, partial(Wire, edge), is_node=True)
        enforce(module.require, scope, site)
        offers = dict(site.cursor.offers)
        with site.at(place := module.where("offers")):
            offers |= {name: Offer(editor.own.attribute(name), place) for name in module.offers}
        cursor = replace(site.cursor, offers=offers)
        wiring = Wiring(editor, self.get, site, scope)
        first = partial(scope.node, callee.ports[0].name)
        outputs, unread, params = each(
            lambda: wiring.outputs(
                module.outputs, wiring.body(module.nodes, scope, first, cursor), scope
            ),
            lambda: {name for name in module.params if not scope.was_read(name)},
            lambda: each_of(module.params, scope.value),
        )
        made = {name: edge for name, edge in outputs.items() if edge and edge.source}
        graph = Graph(callee.name, params, present, tuple(wiring.builder.nodes), made)
        return Instance(graph, outputs, wiring.builder.effects, unread)
