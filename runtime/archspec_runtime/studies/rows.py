"""From a study file to its plan: every row in every cell of the grid, checked without torch."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from archspec import InputError, Spec, SpecError
from archspec.api import changed, load_with
from archspec.graph.ineffective_settings import check_settings
from archspec.graph.summary import cost_counts
from archspec.spec.diagnostics import Fault, Place, Problem, distinct, unknown
from archspec.spec.expressions import evaluate, truth
from archspec.spec.loader import find_file
from archspec.spec.metrics import FEWEST_IMAGES
from archspec.spec.overrides import Override
from archspec.spec.source import Table
from archspec_runtime.studies.file import MAX_ROWS, RowDecl, Solve, StudyFile, read_study
from archspec_runtime.studies.plan import Plan, Row
from archspec_runtime.studies.solve import Budget, cost_of, solved


def plan_study(name: str, changes: Sequence[Override] = (), seeds: Sequence[int] = ()) -> Plan:
    """Raises SpecError with the problems of every row."""
    path, file = read_study(name)
    rows, unwanted = _rows(path, file, changes)
    kept = [r for r in rows if _is_kept(file, r.spec.graph.params | cost_counts(r.spec.graph.cost))]
    if not kept:
        raise SpecError([Problem(file.where("keep"), "`keep` leaves no row")])
    _refuse_unused_settings(kept)
    dropped = [row.name for row in rows if row not in kept]
    dropped += sorted(unwanted - set(dropped))
    seeds = list(dict.fromkeys(seeds or file.seeds or ()))
    if seeds and any("train.seed" in row.spec.document.changed for row in kept):
        message = "this study has `seeds`, and also sets `train.seed`"
        raise InputError(f"{message}\n  hint: use --seeds 0,1")
    if file.halving:
        _check_rankable(kept, file.halving.by, file.where("halving"))
    return Plan(path.stem, file.doc, kept, dropped, seeds, file.images, changes, file.halving)


def _rows(path: Path, file: StudyFile, changes: Sequence[Override]) -> tuple[list[Row], set[str]]:
    """Those that give a model, and the names of those whose settings alone fail `keep`."""
    declared = file.rows or {"": RowDecl.model_validate(Table(file.where()))}
    if (count := len(declared) * math.prod(map(len, file.axes.values()))) > MAX_ROWS:
        message = f"a study may have {MAX_ROWS:,} rows at most, not {count:,}"
        raise SpecError([Problem(file.where("grid"), message)])
    rows, problems, unwanted = [], [], set()
    for cell in product(*file.axes.values()):
        made: dict[str, Row | None] = {}
        axes = {name: point for name, (point, _) in zip(file.axes, cell, strict=True)}
        for title, own in sorted(declared.items(), key=lambda item: item[1].solve is not None):
            made[title], parts = None, [own, *(point for _, point in cell)]
            label = ", ".join(filter(None, [title, *(f"{k}={v}" for k, v in axes.items())]))
            settings = [*file.overrides(), *(o for p in parts for o in p.overrides()), *changes]
            with suppress(SpecError):  # the settings alone may tell, also if they give no model
                if not _is_kept(file, {setting.name: setting.value for setting in settings}):
                    unwanted.add(label)
            try:
                spec = changed(_base(path, file, parts), settings)
                _refuse_searched_setting(spec, parts)
                published = {**part.published for part in parts}
                _check_samples(spec)
                row = Row(label, spec, published, title=title, axes=axes)
                solves = [part.solve for part in parts if part.solve]
                made[title] = _at_budget(row, solves[-1], made) if solves else row
            except SpecError as error:
                found = [replace(p, context=_in_row(label, p)) for p in error.problems]
                problems += [] if label in unwanted else found
        rows += [(list(declared).index(title), row) for title, row in made.items() if row]
    if problems:
        raise SpecError(distinct(problems))
    return [row for _, row in sorted(rows, key=lambda item: item[0])], unwanted


def _refuse_unused_settings(rows: list[Row]) -> None:
    """A setting that rows have in common needs to have an effect in only one of them."""
    idle: dict[Place, Problem] = {}
    useful: set[Place] = set()
    for row in rows:
        for place, problem in check_settings(row.spec, settled=useful):
            if problem:
                idle.setdefault(place, replace(problem, context=_in_row(row.name, problem)))
            else:
                useful.add(place)
    if problems := [problem for place, problem in idle.items() if place not in useful]:
        raise SpecError(problems)


def _check_rankable(rows: list[Row], by: str, place: Place) -> None:
    """Before any training: every row must have the measure, and have it on the same terms."""

    def comparison_key(spec: Spec) -> dict[str, object]:
        data = {"train.data": spec.train.data, "data": spec.data, "the image size": spec.image}
        if by == "val_loss":
            own = spec.train.model_dump(include={"val_data", "val_images"})
            return data | {f"train.{name}": value for name, value in own.items()}
        own = spec.score.model_dump(exclude={"ema", "ema_width", "search", "search_range", "seed"})
        return data | {f"score.{name}": value for name, value in own.items()}

    first = comparison_key(rows[0].spec)
    for row in rows:
        metrics = row.spec.score.metrics
        if not (row.spec.train.val_every if by == "val_loss" else by in (metrics or [by])):
            hint = "set `train.val_every`" if by == "val_loss" else "add it to `score.metrics`"
            raise SpecError([Problem(place, f"`{row.name}` has no `{by}` to rank by", hint)])
        if by != "val_loss" and row.spec.own_guide_step:
            message = f"`{row.name}` would be scored before its `guide_step` has come"
            raise SpecError([Problem(place, message, "rank by val_loss")])
        if other := [
            name for name, value in comparison_key(row.spec).items() if value != first[name]
        ]:
            message = f"`{row.name}` and `{rows[0].name}` differ in {other[0]}"
            raise SpecError([Problem(place, f"{message}, so they cannot be ranked together")])


def _base(study: Path, file: StudyFile, parts: list[RowDecl]) -> str:
    if (name := next((part.base for part in parts[::-1] if part.base), file.base)) is None:
        raise SpecError(
            [Problem(file.where(), "a study needs a `base:` spec", "as in base: jit_b16")]
        )
    return os.fspath(find_file(name, [study.parent]) or name)


def _check_samples(spec: Spec) -> None:
    if spec.score.samples < FEWEST_IMAGES:
        fault = Fault(f"`score.samples` must be {FEWEST_IMAGES} or more, not {spec.score.samples}")
        raise SpecError([fault.at(spec.document.recipe["score"].where("samples"))])


def _at_budget(row: Row, solve: Solve, others: dict[str, Row | None]) -> Row | None:
    other = None
    try:
        if solve.of is None:
            target = solve.to or 0
        elif solve.of not in list(others)[:-1]:
            raise unknown("row", solve.of, list(others)[:-1])
        elif other := others[solve.of]:
            target = cost_of(other.spec, solve)
        else:
            return None  # its own problem is reported
        setting = solved(row.spec, solve, target)
    except Fault as fault:
        raise SpecError([fault.at(solve.where())]) from None
    budget = Budget(solve, setting, other.spec if other else None)
    return replace(row, spec=load_with(row.spec, [setting]), budget=budget)


def _refuse_searched_setting(spec: Spec, parts: list[RowDecl]) -> None:
    """Rows that differ in a scale would all get the one that the search finds."""
    field = spec.score.search
    for own in (own for part in parts for own in part.overrides()):
        is_inside = own.name == "sample" and isinstance(own.value, dict) and field in own.value
        if is_inside or own.name == f"sample.{field}":
            message = f"the search chooses `{field}`, so this changes nothing"
            raise SpecError([Problem(own.place, message, "remove it, or `score.search`")])


def _in_row(label: str, problem: Problem) -> str:
    return "\n  ".join(filter(None, [f"in the row `{label}`", problem.context]))


def _is_kept(file: StudyFile, values: dict[str, Any]) -> bool:
    def lookup(name: str) -> object:
        if name not in values:
            raise unknown("figure or parameter", f"${name}", [f"${key}" for key in values])
        return values[name]

    try:
        return truth(evaluate(file.keep, lookup))
    except Fault as fault:
        fault.hint = fault.hint if fault.message.startswith("unknown") else "as in $macs < 25e9"
        raise SpecError([fault.at(file.where("keep"))]) from None
