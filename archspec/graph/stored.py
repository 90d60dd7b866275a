"""A spec as runs and model files hold it: one document with every module and default it uses."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pydantic import BaseModel

from archspec.graph.op import OPS
from archspec.graph.spec import Spec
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
