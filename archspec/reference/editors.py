"""The JSON Schema of a spec file. It accepts whatever `check` does, and catches misspelt keys."""

import inspect
from typing import Any, get_args

import archspec.ops  # noqa: F401  (adds the primitives to the language)
from archspec.graph.op import OPS
from archspec.reference.fields import documented_schema
from archspec.spec.edits import SIDES
from archspec.spec.losses import LOSSES
from archspec.spec.recipe import Data, Sample, Score, Train
from archspec.spec.schema import (
    Expectation,
    Figure,
    Input,
    ModuleDecl,
    NodeDecl,
    Output,
    Param,
    Rule,
    SpecFile,
)
from archspec.spec.values import StrictModel

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}


def json_schema() -> Schema:
    op = {"anyOf": [{"enum": list(OPS)}, _TEXT]}
    shared = {
        "params": _mapping(_long_form(_keys(Param), unless="op")),
        "require": {"type": "array", "items": _keys(Rule)},
        "nodes": _mapping({"$ref": "#/definitions/node"}),
        "outputs": _mapping(_long_form(_keys(Output))),
    }
    node = _keys(NodeDecl, op=op, nodes=shared["nodes"], outputs=shared["outputs"])
    node_keys = dict.fromkeys(node["properties"], True)
    node |= {"additionalProperties": True, "allOf": _cases("op", OPS, node_keys)}
    insert = {"$ref": "#/definitions/node"}
    keys: Schema = {"op": op, "in": {}, "when": {}, "repeat": {}, "shared": {}}
    keys |= dict.fromkeys(SIDES, insert)
    cases = _cases("op", OPS, dict.fromkeys(keys, True))
    changes = {"type": "object", "properties": keys, "minProperties": 1, "allOf": cases}
    edits = _mapping({"if": _TEXT, "then": op, "else": changes})
    every_field = {k: v for loss in LOSSES.values() for k, v in _fields(loss).items()}
    loss = _closed(every_field | {"kind": {"enum": list(LOSSES)}})
    file = _keys(
        SpecFile,
        **shared,
        inputs=_mapping(_long_form(_keys(Input))),
        modules=_mapping(_keys(ModuleDecl, **shared)),
        edit={"if": {"type": "array"}, "then": {"items": edits}, "else": edits},
        train=_closed(
            _fields(Train) | {"losses": _mapping(loss | {"allOf": _cases("kind", LOSSES, {})})}
        ),
        sample=_closed(_fields(Sample)),
        score=_closed(_fields(Score)),
        data=_closed(_fields(Data)),
        expect=_closed(dict.fromkeys(get_args(Figure), _long_form(_keys(Expectation)))),
    )
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "archspec",
        **file,
        "definitions": {"node": {"if": _TEXT, "then": op, "else": node}},
    }


def _closed(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _mapping(entry: Schema) -> Schema:
    return {"type": "object", "additionalProperties": entry}


def _long_form(mapping: Schema, unless: str = "") -> Schema:
    """A declaration that may also be a bare value."""
    exception = {"not": {"required": [unless]}} if unless else {}
    return {"if": {"type": "object", **exception}, "then": mapping}


def _keys(cls: type[StrictModel], **known: Schema) -> Schema:
    """The keys of a part of the file. A value that is not described may be anything."""
    keys = [field.alias or name for name, field in cls.model_fields.items()]
    return _closed({key: known.get(key, {}) for key in keys})


def _fields(cls: type[StrictModel]) -> Schema:
    """Each field takes its own type, or text: an expression, or a number in quotes."""
    fields: Schema = {}
    for name, field in documented_schema(cls).items():
        notes: Schema = {key: field[key] for key in ("description", "default") if key in field}
        if "enum" in field:
            options = [{"enum": field["enum"]}, {"type": "string", "pattern": "[$]|^(true|false)$"}]
            fields[name] = {**notes, "anyOf": options}
        elif field.get("type") in ("integer", "number"):
            fields[name] = {**notes, "type": ["number", "string"]}
        else:
            fields[name] = notes
    return fields


def _cases(key: str, classes: dict[str, Any], others: Schema) -> list[Schema]:
    """When `key` names one of `classes`, the mapping takes that one's fields."""
    return [
        {
            "if": {"properties": {key: {"const": name}}, "required": [key]},
            "then": {
                "description": inspect.getdoc(cls) or "",
                **_closed(others | _fields(cls)),
                **({"patternProperties": {"[?]$": True}} if others else {}),  # an offer
            },
        }
        for name, cls in classes.items()
    ]
