"""A spec as runs and model files hold it: one document with every module and default it uses."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import astuple
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from archspec.graph.checked_spec import Spec
from archspec.graph.ir import Edge, Graph, Path, node_key
from archspec.graph.op import OPS
from archspec.spec.edits import written as written_edits
from archspec.spec.expressions import names_in
from archspec.spec.schema import FORMAT, ModuleDecl, NodeDecl, Param
from archspec.spec.source import write_yaml


@lru_cache(maxsize=64)
def stored_text(spec: Spec) -> str:
    document = spec.document
    modules = document.used_modules()
    sections = {
        "format": FORMAT,
        "name": document.name,
        "doc": document.doc,
        "params": document.params,
        "require": document.require,
        "inputs": document.inputs,
        "nodes": document.nodes,
        "outputs": document.outputs,
        "edit": written_edits(document.edits),
        **{name: _filled(values, document.recipe[name]) for name, values in spec.recipe.items()},
        "modules": modules,
    }
    return write_yaml({key: _plain(value, modules) for key, value in sections.items() if value})


def architecture(graph: Graph) -> list[dict[str, Any]]:
    """What a model computes, as plain data: its inputs, each primitive in turn, and its outputs.

    Only layers with state are named, each with the layer whose weights it shares, if any. Groups,
    and fields at their defaults, do not show.
    """
    kinds = [[type(kind).__name__, *astuple(kind)] for kind in graph.inputs.values()]
    steps: list[dict[str, Any]] = [{"inputs": kinds}]
    if graph.origins:
        steps[0]["origins"] = [astuple(origin) for origin in graph.origins.values()]
    ties = graph.ties

    def lay(graph: Graph, prefix: Path, inputs: dict[str, Any]) -> dict[str, Any]:
        made = {Edge((), port, kind): inputs[port] for port, kind in graph.inputs.items()}
        for node in graph.nodes:
            op, given = node.callee, {port: made[edge] for port, edge in node.inputs.items()}
            if isinstance(op, Graph):
                results = lay(op, prefix + node.path, given)
            elif op.changes_nothing():
                results = dict(zip(node.outputs, given.values(), strict=True))
            else:
                results = {port: [len(steps), port] for port in node.outputs}
                fields = op.model_dump(mode="json", exclude_defaults=True)
                has_state = node.cost.params or not type(op).__module__.startswith("archspec.")
                key = {"key": node_key(prefix + node.path)} if has_state else {}
                if first := ties.get(prefix + node.path):
                    key["shares"] = node_key(first)
                steps.append({"op": op.name, "fields": fields, "reads": given, **key})
            made |= {edge: results[edge.port] for edge in node.edges}
        return {name: made[edge] for name, edge in graph.outputs.items()}

    outputs = lay(graph, (), {port: [0, number] for number, port in enumerate(graph.inputs)})
    return [*steps, {"outputs": outputs}]


def digest(*parts: object) -> str:
    """Of plain data, in one spelling."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _filled(values: dict[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
    """Every field of a recipe section, with those that were expressions still so."""
    return {
        key: _filled(value, written.get(key, {}))
        if isinstance(value, dict)
        else written[key]
        if names_in(written.get(key))
        else value
        for key, value in values.items()
    }


def _plain(value: Any, modules: Mapping[str, ModuleDecl]) -> Any:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        written = {
            field.alias or name: getattr(value, name)
            for name, field in fields.items()
            if name in value.model_fields_set and getattr(value, name) is not None
        }
        if isinstance(value, NodeDecl):
            op = OPS.get(value.op or "") if value.op not in modules else None
            defaults = (
                {n: f.default for n, f in op.model_fields.items() if not f.is_required()}
                if op
                else {}
            )
            written |= defaults | value.fields
        if isinstance(value, Param) and value.kind:
            written = {"type": value.kind} | written
        value = written
    if isinstance(value, dict):
        return {key: _plain(item, modules) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, modules) for item in value]
    return value
