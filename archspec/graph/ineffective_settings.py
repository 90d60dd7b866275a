"""Settings of the user's own that change nothing. A parameter is tried with its former value."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from archspec.graph.canonical import architecture
from archspec.graph.check import checked_or_none
from archspec.graph.spec import Spec
from archspec.spec.diagnostics import Place, Problem, shown
from archspec.spec.document import Document
from archspec.spec.processes import PROCESS_RULES, SHIPPED_PROCESSES
from archspec.spec.recipe import GUIDE_FIELDS, SECTIONS
from archspec.spec.source import Table

Setting = tuple[str, ...]  # ("width",) or ("train", "losses", "repa", "weight")

Need = tuple[Setting, Callable[[Spec], object], str]  # another field, the test, and in words


def _needs_process(field: str) -> Need:
    """A plugin's process may read any field."""
    readers = [name for name, rules in PROCESS_RULES.items() if field in rules.reads]
    others, words = SHIPPED_PROCESSES.difference(readers), f"`train.process: {readers[0]}`"
    return ("train", "process"), lambda spec: spec.train.process not in others, words


# Recipe fields that act only beside another.
_NEEDS: dict[Setting, Need] = {
    ("train", "min_lr"): (
        ("train", "schedule"),
        lambda spec: spec.train.schedule != "constant",
        "`train.schedule: cosine`",
    ),
    ("train", "cooldown"): (
        ("train", "schedule"),
        lambda spec: spec.train.schedule == "cooldown",
        "`train.schedule: cooldown`",
    ),
    **dict.fromkeys(
        [("sample", name) for name in sorted(GUIDE_FIELDS - {"autoguidance"})],
        (
            ("sample", "autoguidance"),
            lambda spec: spec.needs_guide,
            "a scale, such as `sample.autoguidance: 2`",
        ),
    ),
    ("score", "search_range"): (("score", "search"), lambda s: s.score.search, "`score.search`"),
    ("sample", "cfg"): (
        (),
        lambda spec: spec.is_droppable or spec.learns_guidance,
        "a model with classes, or a text",
    ),
    **{
        tuple(field.split(".")): _needs_process(field)
        for rules in PROCESS_RULES.values()
        for field in rules.reads
    },
    ("train", "sigma_data"): (
        ("train", "process"),
        lambda spec: (
            spec.train.process not in ("flow", "mean_flow") or spec.train.times == "cosine"
        ),
        "`train.process: edm`",
    ),
    **dict.fromkeys(
        [("train", "max_guidance"), ("train", "guidance_power")],
        ((), lambda spec: spec.learns_guidance, "`mean_flow`, and a `guidance` input"),
    ),
    **dict.fromkeys(
        [("train", "time_mean"), ("train", "time_std")],
        (
            ("train", "times"),
            lambda spec: spec.train.times == "logit_normal",
            "`train.times: logit_normal`",
        ),
    ),
    ("sample", "internal_interval"): (
        ("sample", "internal"),
        lambda spec: spec.sample.internal,
        "a `sample.internal` above 0",
    ),
}


def check_settings(
    spec: Spec, settled: Collection[Place] = ()
) -> Iterator[tuple[Place, Problem | None]]:
    """For each setting with a new value that is not `settled`: a problem, if it has no effect.

    A value that was of use until a later file or an override put it aside is no mistake.
    """
    document = spec.document
    for place, names in settings(document).items():
        for name in names if place not in settled else ():
            judge = partial(_why_param_unused if len(name) == 1 else _why_field_unused, name)
            if (lack := judge(spec)) is None:
                continue
            if lack and (earlier := document.up_to(place)) is not document:
                then = checked_or_none(earlier)
                lack = lack if then and judge(then) else ""
            message = f"`{'.'.join(name)}: {shown(_value(spec, name))}` changes nothing"
            yield place, Problem(place, message, lack) if lack else None


def unused_fields(spec: Spec, section: str) -> set[str]:
    """Those that have no effect on this spec, whatever their value."""
    needs = _NEEDS.items()
    return {name[1] for name, (_, holds, _) in needs if name[0] == section and not holds(spec)}


def settings(document: Document) -> dict[Place, list[Setting]]:
    """The user's own, by where they were written. `{default: ...}` declares and does not set."""
    found: dict[Place, list[Setting]] = {}

    def add(name: Setting, place: Place) -> None:
        if place.source not in document.non_user_sources:
            found.setdefault(place, []).append(name)

    def visit(table: Table, path: Setting) -> None:
        for key, value in table.items():
            if isinstance(value, Table):
                visit(value, (*path, key))
            else:
                add((*path, key), table.where(key))

    for name, param in document.params.items():
        if param.replaced and param.is_bare:
            add((name,), param.where("default"))
    for section, table in document.recipe.items():
        visit(table, (section,))
    return found


def _why_param_unused(name: Setting, spec: Spec) -> str | None:
    """Why it has no effect, or nothing if it has one. None if its value is the inherited one."""
    document, [key] = spec.document, name
    param = document.params[key]
    if not param.replaced or param.default == param.replaced.default:
        return None
    other = checked_or_none(replace(document, params=document.params | {key: param.replaced}))
    if not other or other.graph.cost != spec.graph.cost or other.recipe != spec.recipe:
        return ""
    if other.graph.params[key] == spec.graph.params[key]:
        return None
    if architecture(other.graph) != architecture(spec.graph):
        return ""
    if param.kind == "module" or isinstance(param.choices, dict):
        # It may be the inherited module in other words. It is, if yet another changes the model.
        probe = param.model_copy(update={"default": {"op": "scale", "by": 0.5}})
        third = checked_or_none(replace(document, params=document.params | {key: probe}))
        if not third or architecture(third.graph) != architecture(spec.graph):
            return None
    hint = "the model is the same without it: set what it needs too, or remove it"
    is_in_spec = param.where().source in document.sources
    return hint + f"; `{key}: {{default: ...}}` keeps a value for later" * is_in_spec


def _why_field_unused(name: Setting, spec: Spec) -> str | None:
    def layer(setting: Setting) -> int:
        table = spec.document.recipe[setting[0]]
        return spec.document.layer(table.where(*setting[1:])) if setting[1] in table else 0

    match name:
        case ("train", "losses", term, _) if (loss := spec.train.losses[term]).weight:
            is_there = loss.output in spec.graph.outputs
            return "" if is_there else f"this model has its output `{loss.output}` switched off"
        case (section, key) if name in _NEEDS:
            if _value(spec, name) == SECTIONS[section].model_fields[key].default:
                return None
            other, holds, need = _NEEDS[name]
            return (
                "" if holds(spec) or (other and layer(other) > layer(name)) else f"it needs {need}"
            )
    return None


def _value(spec: Spec, name: Setting) -> object:
    value = spec.graph.params if len(name) == 1 else spec.recipe
    for key in name:
        value = value.get(key, {})
    return value
