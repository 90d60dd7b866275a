"""Changes to a spec from outside its file: `--set NAME=VALUE`, or keywords in Python."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from archspec.spec.diagnostics import Place, Problem, SpecError, shown, unknown
from archspec.spec.document import Document, merged
from archspec.spec.expressions import is_expression
from archspec.spec.recipe import PATHS, Sample, Train
from archspec.spec.schema import Param
from archspec.spec.source import Table, read_yaml


@dataclass(frozen=True)
class Override:
    """A new value for a parameter (`width`) or a recipe field (`train.lr`)."""

    name: str
    value: Any
    place: Place

    @classmethod
    def of(cls, name: str, value: Any) -> "Override":
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        value = value.tolist() if hasattr(value, "tolist") else value  # from numpy or torch
        return cls(name, value, Place(f"{name}={shown(value)}"))

    @classmethod
    def parse(cls, text: str) -> "Override":
        place = Place(f"--set {text}")
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise SpecError([Problem(place, "expected NAME=VALUE", "as in --set width=512")])
        is_path = name.startswith("train.") and name.rpartition(".")[2] in PATHS
        if is_path or (is_expression(value) and value[0] not in "[{'\""):
            return cls(name, value, place)
        bare_list = "," in value and value[0] not in "[{'\""
        return cls(name, read_yaml(f"[{value}]" if bare_list else value, place), place)


def overridden(document: Document, overrides: Iterable[Override]) -> Document:
    """`document` with each override applied in turn. Any override puts `expect:` aside."""
    problems = []
    for override in overrides:
        section, *path = override.name.split(".")
        if section in ("train", "sample") and path:
            value = override.value
            for key in reversed(path):
                value = {key: value}
            table = merged(getattr(document, section), Table.of(override.place, value))
            document = replace(document, **{section: table})  # type: ignore[arg-type]
        elif override.name in document.params:
            param = Param.model_validate(Table.of(override.place, {"default": override.value}))
            document = document.with_params({override.name: param})
        else:
            fields = [f"train.{name}" for name in Train.model_fields]
            fields += [f"sample.{name}" for name in Sample.model_fields]
            exact = [field for field in fields if field.endswith(f".{override.name}")]
            fault = unknown("parameter", override.name, document.params)
            if exact:
                fault.hint = f"did you mean `{exact[0]}`?"
            problems.append(fault.at(override.place))
        document = replace(document, expect={})
    if problems:
        raise SpecError(problems)
    return document
