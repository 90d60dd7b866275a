"""From a spec's name to a checked spec, and from that to a model."""

import os
from collections.abc import Sequence
from typing import Any

import archspec.ops  # noqa: F401  (adds the primitives to the language)
from archspec.graph.check import check
from archspec.graph.ineffective_settings import check_settings, settings
from archspec.graph.spec import Spec
from archspec.spec.diagnostics import SpecError
from archspec.spec.loader import read_spec, read_stored
from archspec.spec.overrides import Override, overridden
from archspec.spec.recipe import SECTIONS
lazy from archspec.codegen.source import define, generate

SpecLike = str | os.PathLike[str] | Spec


def load(spec: SpecLike, /, **overrides: Any) -> Spec:
    """Check a spec, given by path or by name. Raises SpecError with every problem in it.

    A keyword sets a parameter; `train={"lr": 1e-3}`, `sample={}` and `score={}` set recipe fields;
    `edit={"blocks[2::3].attn": {"window": 4}}` edits nodes.
    """
    return load_with(spec, overrides_of(overrides))


def overrides_of(keywords: dict[str, Any]) -> list[Override]:
    changes = []
    for name, value in keywords.items():
        if name in SECTIONS and isinstance(value, dict):
            changes += [Override.of(f"{name}.{field}", item) for field, item in value.items()]
        else:
            changes.append(Override.of(name, value))
    return changes


def load_with(spec: SpecLike, overrides: Sequence[Override]) -> Spec:
    """As `changed`, and a setting that changes nothing is an error."""
    result = changed(spec, overrides)
    settled = set(settings(spec.document)) if isinstance(spec, Spec) else set()
    if problems := [problem for _, problem in check_settings(result, settled) if problem]:
        raise SpecError(problems)
    return result


def changed(spec: SpecLike, overrides: Sequence[Override]) -> Spec:
    if isinstance(spec, Spec):
        return check(overridden(spec.document, overrides)) if overrides else spec
    return check(overridden(read_spec(spec), overrides))


def load_stored(text: str, source: str) -> Spec:
    """Check the spec that a run or a model file holds. `source` names it in messages."""
    return check(read_stored(text, source))


def build(spec: SpecLike, /, **overrides: Any) -> Any:
    """A new `nn.Module`, with its checked spec as `.spec`. Keywords as for `load`."""
    checked = load(spec, **overrides)
    model = define(generate(checked))()
    model.spec = checked
    return model
