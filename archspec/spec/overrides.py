"""Changes to a spec from outside its file: `--set NAME=VALUE`, or keywords in Python."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import reduce
from typing import Any

from archspec.spec.diagnostics import Place, Problem, SpecError, shown
from archspec.spec.document import Document, merged
from archspec.spec.edits import SIDES, Edit, read_edits
from archspec.spec.expressions import is_expression
from archspec.spec.recipe import SECTIONS
from archspec.spec.schema import Param
from archspec.spec.source import PATHS, Table, read_yaml
from archspec.spec.unused import unknown_parameter
from archspec.spec.values import StrictModel, validate


@dataclass(frozen=True)
class Override:
    """A new value for a parameter (`width`), the recipe (`train.lr`) or nodes (`attn.window`)."""

    name: str
    value: Any
    place: Place

    @classmethod
    def of(cls, name: str, value: Any) -> Override:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        value = value.tolist() if hasattr(value, "tolist") else value  # from numpy or torch
        return cls(name, value, Place(f"{name}={shown(value)}"))

    @classmethod
    def parse(cls, text: str) -> Override:
        place = Place(f"--set {text}")
        name, _, value = (part.strip() for part in text.partition("="))
        if not name or not value:
            raise SpecError([Problem(place, "expected NAME=VALUE", "as in --set width=512")])
        is_path = "." in name and name.rpartition(".")[2] in PATHS
        if is_path or (is_expression(value) and value[0] not in "[{'\""):
            return cls(name, value, place)
        bare_list = "," in value and value[0] not in "[{'\""
        return cls(name, read_yaml(f"[{value}]" if bare_list else value, place), place)


def overridden(document: Document, overrides: Iterable[Override]) -> Document:
    """`document` with each override applied in turn. Any override puts `expect:` aside."""
    problems = []
    for override in overrides:
        section, *path = override.name.split(".")
        if section in SECTIONS and (path or isinstance(override.value, dict)):
            table = _laid_over(document.recipe[section], override)
            document = replace(document, recipe=document.recipe | {section: table})
        elif override.name in document.params:
            param = Param.model_validate(Table.of(override.place, {"default": override.value}))
            document = document.with_params({override.name: param})
        elif _is_edit(override):
            document = replace(document, edits=document.edits + _edits(override))
        else:
            fault = unknown_parameter(override.name, document.params)
            if fault.hint.startswith("choose from"):
                fault.hint += f". To replace a node, set {override.name}.op"
            problems.append(fault.at(override.place))
        inner = override.value if isinstance(override.value, dict) else {}
        names = {override.name, *(f"{override.name}.{key}" for key in inner)}
        document = replace(document, expect={}, changed=document.changed | names)
    if problems:
        raise SpecError(problems)
    return document


def _is_edit(override: Override) -> bool:
    first, *path = override.name.split(".")
    is_slip = first == "params" or (path and get_close_matches(first, SECTIONS, cutoff=0.8))
    return first == "edit" or (not is_slip and bool(path or isinstance(override.value, dict)))


def _edits(override: Override) -> tuple[Edit, ...]:
    """`SELECTOR.KEY=VALUE`, `SELECTOR={KEY: VALUE}`, or a whole section: `edit={...}`."""
    words, value = override.name.removeprefix("edit.").split("."), override.value
    if override.name == "edit":
        return read_edits(value, override.place)
    last = len(words) if isinstance(value, dict) else max(len(words) - 1, 1)
    end = next((n for n, word in enumerate(words) if n and word in (*SIDES, "in")), last)
    for key in reversed(words[end:]):
        value = {key: value}
    return read_edits({".".join(words[:end]): value}, override.place)


def section_with[M: StrictModel](section: type[M], overrides: Iterable[Override]) -> M:
    """A recipe section on its own, from its defaults and these changes to it."""
    return validate(section, reduce(_laid_over, overrides, Table(Place("the settings"))))


def _laid_over(section: Table, override: Override) -> Table:
    value = override.value
    for key in reversed(override.name.split(".")[1:]):
        value = {key: value}
    return merged(section, value if isinstance(value, Table) else Table.of(override.place, value))
