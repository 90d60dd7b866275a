"""From a document to the typed graph of its model."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from archspec.graph.blocks import Blocks
from archspec.graph.cursor import Cursor
from archspec.graph.editor import Editor, Parameters
from archspec.graph.instances import Instances
from archspec.graph.ir import PREDICTION, Edge, Graph
from archspec.graph.params import coerce, default_of, enforce
from archspec.graph.prune import prune
from archspec.graph.scope import Failed, Scope, Site, each, each_of
from archspec.graph.touches import with_edits
from archspec.graph.types import EdgeType, Image, Label, Time
from archspec.graph.wires import Wire
from archspec.graph.wiring import Source, Wiring
from archspec.spec.diagnostics import Fault
from archspec.spec.document import Document
from archspec.spec.expressions import evaluate
from archspec.spec.schema import Input
from archspec.spec.values import Count, Natural, Size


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

    cursor, params = Cursor.of(document.edits), Parameters(document.params, scope)
    instances = Instances(document.modules, params)
    if any(edit.counts_blocks_from_the_end for edit in document.edits):
        count, tried = _count_blocks(document, site)
        cursor, instances = replace(cursor, blocks=count), tried or instances
    wiring, first = _start(document, params, instances, site)
    _, values, inputs, outputs = each(
        lambda: wiring.body(document.nodes, scope, first, cursor),
        lambda: each_of(document.params, scope.value),
        lambda: each_of(document.inputs, lambda name: scope.node(name).edge.type),
        lambda: wiring.outputs(document.outputs, {}, scope),
    )
    present = {name: edge for name, edge in outputs.items() if edge}
    _check_interface(document, inputs, present.get(PREDICTION), site)
    model = Graph(document.name, values, inputs, tuple(wiring.builder.nodes), present)
    return with_edits(prune(model, present), document.edits, wiring.builder.touches, site)


def _start(
    document: Document, params: Parameters, instances: Instances, site: Site
) -> tuple[Wiring, Source]:
    """An empty graph, and what its first node reads."""
    scope = params.scope

    def input_wire(name: str) -> Wire:
        return Wire(Edge((), name, _input_type(document.inputs[name], scope, site)))

    for name, declared in document.inputs.items():
        with site.at(declared.where()):
            scope.define(name, partial(input_wire, name), is_node=True)
    enforce(document.require, scope, site)
    wiring = Wiring(Editor(document.modules, params, params), instances.get, site, scope, Blocks())
    return wiring, partial(scope.node, next(iter(document.inputs)))


def _count_blocks(document: Document, site: Site) -> tuple[int, Instances | None]:
    """By a trial without the edits that need the count. Its modules serve again, if all is well."""
    trial = Site([])
    scope = model_scope(document, trial)
    params = Parameters(document.params, scope)
    instances = Instances(document.modules, params)
    edits = [edit for edit in document.edits if not edit.counts_blocks_from_the_end]
    wiring, first = _start(document, params, instances, trial)
    assert wiring.blocks
    with suppress(Failed):
        wiring.body(document.nodes, scope, first, Cursor.of(edits))
    if not wiring.blocks.complete:
        site.problems.extend(trial.problems)
        raise Failed
    return wiring.blocks.count, None if trial.problems else instances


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
