"""From a document to the typed graph of its model."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from archspec.graph.blocks import Blocks
from archspec.graph.cursor import Cursor
from archspec.graph.edit_effects import with_edits
from archspec.graph.editor import Editor, Parameters
from archspec.graph.inputs import input_type, origins
from archspec.graph.instances import Instances
from archspec.graph.ir import PREDICTION, Edge, Graph
from archspec.graph.params import default_of, enforce
from archspec.graph.prune import prune
from archspec.graph.scope import Failed, Scope, Site, each, each_of
from archspec.graph.types import EdgeType
from archspec.graph.wires import Wire
from archspec.graph.wiring import Wiring
from archspec.spec.diagnostics import Fault
from archspec.spec.document import Document
from archspec.spec.schema import NodeDecl
from archspec.spec.selectors import Step
from archspec.spec.source import Table
from archspec.spec.values import validate


def model_scope(document: Document, site: Site) -> Scope:
    """The model's parameters, each worked out when it is first read."""
    scope = Scope()
    for name, param in document.params.items():
        scope.define(name, partial(default_of, name, param, scope, site, document.modules))
    return scope


def elaborate(document: Document, scope: Scope, site: Site) -> Graph:
    """The pruned graph. Problems go to `site`, and raise Failed if they leave no graph."""
    try:
        return _model(document, scope, site)
    except Failed:  # the recipe may read nodes that were never reached, which is no second mistake
        for name in (*document.inputs, *document.nodes):
            if not scope.has(name):
                scope.define_failed(name)
        raise


def _model(document: Document, scope: Scope, site: Site) -> Graph:
    if not document.nodes or not document.inputs or PREDICTION not in document.outputs:
        hint = "a file that only holds modules or a recipe is for `imports:` or `extends:`"
        fault = Fault("a model needs `inputs:`, `nodes:` and an output named `prediction`", hint)
        raise site.fail(fault, document.place)

    cursor, params = Cursor.of(document.edits), Parameters(document.params, scope)
    instances = Instances(document.modules, params)
    if any(edit.counts_blocks_from_the_end for edit in document.edits):
        count, tried = _count_blocks(document, site)
        cursor, instances = replace(cursor, blocks=count), tried or instances
    wiring, given, lay_nodes = _start(document, params, instances, site, cursor)
    _, values, inputs, outputs = each(
        lay_nodes,
        lambda: each_of(document.params, scope.value),
        lambda: each_of(document.inputs, lambda name: given.value(name).edge.type),
        lambda: wiring.outputs(document.outputs, {}, scope),
    )
    present = {name: edge for name, edge in outputs.items() if edge}
    sources = origins(document.inputs, scope, site)
    _check_prediction(document, next(iter(inputs.values())), present.get(PREDICTION), site)
    nodes = tuple(wiring.builder.nodes)
    model = Graph(document.name, values, inputs, nodes, present, origins=sources)
    return with_edits(prune(model, present), document.edits, wiring.builder.effects, site)


def _start(
    document: Document, params: Parameters, instances: Instances, site: Site, cursor: Cursor
) -> tuple[Wiring, Scope, Callable[[], object]]:
    """An empty graph, its inputs as they are given, and what adds its nodes.

    To an edit that names it, an input is a node that passes its value on.
    """
    scope, given = params.scope, Scope(running=params.scope.running)
    noisy = next(iter(document.inputs))
    wiring = Wiring(Editor(document.modules, params, params), instances.get, site, scope, Blocks())

    def as_given(name: str) -> Wire:
        image = None if name == noisy else lambda: given.value(noisy).edge.type
        return Wire(Edge((), name, input_type(document.inputs[name], image, scope, site)))

    def as_edited(name: str) -> Wire:
        own = cursor.toward(name, [*document.inputs, *document.nodes])
        if not any(pending.steps == (Step(name),) for pending in own.pending):
            return given.value(name)
        node = validate(NodeDecl, Table.of(document.inputs[name].where(), {"op": "identity"}))
        return wiring.body({name: node}, scope.child(), partial(given.value, name), own)[name]

    for name, declared in document.inputs.items():
        with site.at(declared.where()):
            given.define(name, partial(as_given, name))
            scope.define(name, partial(as_edited, name), is_node=True)
    enforce(document.require, scope, site)
    rest = (p for p in cursor.pending if p.steps not in [(Step(n),) for n in document.inputs])
    first, left = partial(scope.node, noisy), cursor.with_pending(rest)
    return wiring, given, partial(wiring.body, document.nodes, scope, first, left)


def _count_blocks(document: Document, site: Site) -> tuple[int, Instances | None]:
    """By a trial without the edits that need the count. Its modules serve again, if all is well."""
    trial = Site([])
    scope = model_scope(document, trial)
    params = Parameters(document.params, scope)
    instances = Instances(document.modules, params)
    edits = [edit for edit in document.edits if not edit.counts_blocks_from_the_end]
    wiring, _, lay_nodes = _start(document, params, instances, trial, Cursor.of(edits))
    assert wiring.blocks
    with suppress(Failed):
        lay_nodes()
    if not wiring.blocks.complete:
        site.problems.extend(trial.problems)
        raise Failed
    return wiring.blocks.count, None if trial.problems else instances


def _check_prediction(
    document: Document, image: EdgeType, prediction: Edge | None, site: Site
) -> None:
    if not prediction or prediction.type != image:
        message = f"the prediction is {prediction.type if prediction else 'absent'}"
        fault = Fault(f"{message}, but the input is {image}", "end with `unpatchify` at that size")
        raise site.fail(fault, document.outputs[PREDICTION].where("from"))
