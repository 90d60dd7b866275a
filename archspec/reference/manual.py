"""The reference page of the ops, the losses and the recipe."""

import inspect
from collections.abc import Collection
from itertools import groupby
from typing import Any

import archspec.ops  # noqa: F401  (adds the primitives to the language)
from archspec.graph.op import OPS, ports
from archspec.reference.fields import documented_schema
from archspec.spec.diagnostics import shown
from archspec.spec.losses import LOSSES, Loss
from archspec.spec.recipe import SECTIONS
from archspec.spec.values import StrictModel

_INTRODUCTION = """\
# Reference: ops, losses and the recipe

`archspec schema --reference` writes this page from the classes themselves. An op's inputs are given
in the order that `in:` takes them, and one with `?` may be left out."""


def reference_text() -> str:
    parts = [_INTRODUCTION]
    for module, ops in groupby(OPS.values(), key=lambda op: op.__module__):
        parts.append(f"## Ops: {module.rpartition('.')[2]}")
        for op in ops:
            inputs = ", ".join(f"`{p.name}{'?' * p.optional}` ({p.kinds})" for p in ports(op))
            parts += [f"### {op.name}", inspect.getdoc(op) or "", f"Inputs: {inputs}.", _table(op)]
    parts += ["## Losses", "Each entry of `train.losses` has these fields.", _table(Loss)]
    for name, loss in LOSSES.items():
        parts += [f"### {name}", inspect.getdoc(loss) or "", _table(loss, Loss.model_fields)]
    for name, section in SECTIONS.items():
        parts += [f"## {name}", _table(section)]
    return "\n\n".join(filter(None, parts))


def _table(cls: type[StrictModel], skipped: Collection[str] = ()) -> str:
    rows = [
        f"| `{name}` | {_kind(field)} | {_default(cls, name)} | {field.get('description', '')} |"
        for name, field in documented_schema(cls).items()
        if name not in skipped
    ]
    heading = ["| Field | Takes | Default | Meaning |", "|---|---|---|---|"]
    return "\n".join(heading + rows) if rows else ""


def _kind(field: dict[str, Any]) -> str:
    if "enum" in field:
        return ", ".join(f"`{shown(choice)}`" for choice in field["enum"])
    words = {"array": "list", "object": "mapping", "string": "text", "boolean": "true or false"}
    kind = field.get("anyOf", [field])[0].get("type", "")
    return str(words.get(kind, kind))


def _default(cls: type[StrictModel], name: str) -> str:
    field = cls.model_fields[name]
    if field.is_required():
        return "required"
    return "" if field.default is None or field.default_factory else f"`{shown(field.default)}`"
