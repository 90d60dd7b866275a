"""From a document to the typed graph of its model."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from archspec.graph.callees import Callee
from archspec.graph.ir import PREDICTION, Edge, Graph
from archspec.graph.params import coerce, default_of, enforce
from archspec.graph.prune import prune
from archspec.graph.scope import Failed, Scope, Site, each, each_of
from archspec.graph.types import EdgeType, Image, Label, Time
from archspec.graph.wires import Wire
from archspec.graph.wiring import Blocks, Outputs, Wiring
from archspec.spec.diagnostics import Fault
from archspec.spec.document import Document
from archspec.spec.expressions import evaluate
from archspec.spec.schema import Input, ModuleDecl
from archspec.spec.values import Count, Natural, Size

MAX_MODULE_DEPTH = 20
MAX_INSTANCES = 2_000


def model_scope(document: Document, site: Site) -> Scope:
    """The model's parameters, each worked out when it is first read."""
    scope = Scope()
    for name, param in document.params.items():
        scope.define(name, partial(default_of, name, param, scope, site, document.modules))
    return scope


def elaborate(document: Document, scope: Scope, site: Site) -> Graph:
    """The pruned graph. Problems go to `site`, and raise Failed if they leave no graph."""
    if not document.nodes or not document.inputs or PREDICTION not in document.outputs:
        hint = "a file that only holds modules or a recipe is for `imports:` or `extends:`"
        fault = Fault("a model needs `inputs:`, `nodes:` and an output named `prediction`", hint)
        raise site.fail(fault, document.place)

    def input_wire(name: str) -> Wire:
        return Wire(Edge((), name, _input_type(document.inputs[name], scope, site)))

    for name, declared in document.inputs.items():
        with site.at(declared.where()):
            scope.define(name, partial(input_wire, name), is_node=True)
    enforce(document.require, scope, site)
    wiring = Wiring(document.modules, _Instances(document.modules).get, site, scope, Blocks())
    first = partial(scope.node, next(iter(document.inputs)))
    _, params, inputs, outputs = each(
        lambda: wiring.body(document.nodes, scope, first),
        lambda: each_of(document.params, scope.value),
        lambda: each_of(document.inputs, lambda name: scope.node(name).edge.type),
        lambda: wiring.outputs(document.outputs, {}, scope),
    )
    present = {name: edge for name, edge in outputs.items() if edge}
    _check_interface(document, inputs, present.get(PREDICTION), site)
    return prune(Graph(document.name, params, inputs, tuple(wiring.nodes), present), present)


def _input_type(declared: Input, scope: Scope, site: Site) -> EdgeType:
    def value(name: str, kind: Any) -> Any:
        with site.at(declared.where(name)):
            if getattr(declared, name) is None:
                raise Fault(
                    f"an input of type {declared.type} needs `{name}`", f"add `{name}: ...`"
                )
            return coerce(name, kind, evaluate(getattr(declared, name), scope.value))

    if declared.type == "image":
        channels, size = each(lambda: value("channels", Count), lambda: value("size", Size))
        return Image(channels, *size)
    return Time() if declared.type == "time" else Label(value("classes", Natural))


def _check_interface(
    document: Document, inputs: dict[str, EdgeType], prediction: Edge | None, site: Site
) -> None:
    """What the runtime relies on: it calls `model(z, t, y)` and gets an image like z."""
    if [type(kind) for kind in inputs.values()] not in ([Image, Time], [Image, Time, Label]):
        fault = Fault("a model's inputs are an image, a time and maybe a label, in that order")
        raise site.fail(fault, next(iter(document.inputs.values())).where())
    image = next(iter(inputs.values()))
    if not prediction or prediction.type != image:
        message = f"the prediction is {prediction.type if prediction else 'absent'}"
        fault = Fault(f"{message}, but the input is {image}", "end with `unpatchify` at that size")
        raise site.fail(fault, document.outputs[PREDICTION].where("from"))


@dataclass
class _Instances:
    """Elaborates each module once for each set of parameters and input types."""

    modules: dict[str, ModuleDecl]
    done: dict[str, tuple[Graph, Outputs] | None] = field(default_factory=dict)
    using: list[str] = field(default_factory=list)

    def get(
        self, callee: Callee, arguments: dict[str, Any], types: dict[str, EdgeType], site: Site
    ) -> tuple[Graph, Outputs]:
        if callee.name in self.using:
            cycle = " -> ".join([*self.using[self.using.index(callee.name) :], callee.name])
            hint = "there is no recursion: write a U as a repeated `down` and `up` group"
            raise Fault(f"module `{callee.name}` uses itself: {cycle}", hint)
        if len(self.using) == MAX_MODULE_DEPTH:
            raise Fault(f"modules may nest {MAX_MODULE_DEPTH} deep at most")
        key = repr([callee.name, arguments, types])
        if key not in self.done:
            if len(self.done) > MAX_INSTANCES:
                raise Failed
            self.done[key] = None
            if len(self.done) > MAX_INSTANCES:
                raise Fault(f"a model may use modules in {MAX_INSTANCES:,} different ways at most")
            self.using.append(callee.name)
            with suppress(Failed):
                self.done[key] = self._elaborate(callee, arguments, types, site)
            self.using.pop()
        if not (instance := self.done[key]):
            raise Failed
        return instance

    def _elaborate(
        self, callee: Callee, arguments: dict[str, Any], types: dict[str, EdgeType], site: Site
    ) -> tuple[Graph, Outputs]:
        module, scope = self.modules[callee.name], Scope()
        for name, param in module.params.items():
            compute: Callable[[], Any] = partial(default_of, name, param, scope, site, self.modules)
            scope.define(name, partial(arguments.get, name) if name in arguments else compute)
        for port in callee.ports:
            edge = Edge((), port.name, types[port.name]) if port.name in types else None
            with site.at(module.where("inputs")):
                scope.define(port.name, partial(Wire, edge), is_node=True)
        enforce(module.require, scope, site)
        wiring = Wiring(self.modules, self.get, site, scope)
        wires, params = each(
            lambda: wiring.body(module.nodes, scope, partial(scope.node, callee.ports[0].name)),
            lambda: each_of(module.params, scope.value),
        )
        outputs = wiring.outputs(module.outputs, wires, scope)
        made = {name: edge for name, edge in outputs.items() if edge and edge.source}
        return Graph(callee.name, params, types, tuple(wiring.nodes), made), outputs
