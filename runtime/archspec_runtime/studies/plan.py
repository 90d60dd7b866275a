"""A study's rows as checked specs, and what it will cost. Nothing here imports torch."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from archspec import InputError, Spec, SpecError
from archspec.api import load_with
from archspec.graph.stored import architecture, digest
from archspec.graph.summary import figures
from archspec.spec.diagnostics import Fault, Problem, shown, unknown
from archspec.spec.expressions import evaluate, truth
from archspec.spec.loader import find_file
from archspec.spec.overrides import Override
from archspec.spec.recipe import HARMLESS, PATHS
from archspec.spec.source import Table
from archspec_runtime.studies.file import MAX_ROWS, RowDecl, StudyFile, read_study
from archspec_runtime.studies.solve import solved

VALIDATION = {"val_data", "val_images"}  # a table shows the loss that these define


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    spec: Spec
    published: dict[str, str]
    note: str = ""

    @cached_property
    def training(self) -> str:
        """Equal for rows that train alike from the same seed, also once recipes gain a field."""
        telling = {"steps", "epochs", "data", *VALIDATION}
        recipe = self.spec.train.model_dump(
            exclude=HARMLESS - telling | {"seed"}, exclude_defaults=True
        )
        return digest(
            architecture(self.spec.graph),
            _plain_paths(recipe),
            "classes" in self.spec.document.changed,
        )


@dataclass(frozen=True)
class Trial:
    """A row with one seed."""

    row: Row
    seed: int

    @property
    def task(self) -> str:
        """Equal for trials that one training run serves."""
        return digest(self.row.training, self.seed)[:12]

    @property
    def key(self) -> str:
        spec = self.row.spec
        return digest(
            self.task,
            spec.sample.settings(),
            _plain_paths(spec.score.model_dump()),
        )[:16]


@dataclass(frozen=True)
class Plan:
    name: str
    doc: str
    rows: list[Row]
    dropped: list[str]  # the rows that `keep:` filtered out
    seeds: Sequence[int]  # empty for each row's own
    images: int | None  # in an epoch
    changes: Sequence[Override]  # from outside the file

    def trials(self, row: Row) -> list[Trial]:
        return [Trial(row, seed) for seed in self.seeds or [row.spec.train.seed]]

    def tasks(self) -> dict[str, list[Trial]]:
        """The trials, by the training run that they share."""
        tasks = defaultdict(list)
        for trial in (trial for row in self.rows for trial in self.trials(row)):
            tasks[trial.task].append(trial)
        return dict(tasks)

    def notes(self) -> list[str]:
        """What was solved for, and which rows the settings have made one and the same."""
        notes = [f"{row.name}: {row.note}." for row in self.rows if row.note]
        first: dict[str, Row] = {}
        for row in self.rows:
            if (twin := first.setdefault(self.trials(row)[0].key, row)) is not row:
                notes.append(
                    f"With these settings, `{row.name}` is no different from `{twin.name}`."
                )
        return notes

    def training_flops(self, row: Row) -> float | None:
        """For one seed, with a backward pass as two forward ones. Teachers are not counted."""
        recipe = row.spec.train
        seen = (recipe.steps or 0) * recipe.batch_size or (recipe.epochs or 0) * (self.images or 0)
        return 6 * row.spec.graph.cost.macs * seen or None


def plan_study(name: str, changes: Sequence[Override] = (), seeds: Sequence[int] = ()) -> Plan:
    """Raises SpecError with the problems of every row."""
    path, file = read_study(name)
    declared = file.rows or {"": RowDecl.model_validate(Table(file.where()))}
    if (count := len(declared) * math.prod(map(len, file.grid.values()))) > MAX_ROWS:
        message = f"a study may have {MAX_ROWS:,} rows at most, not {count:,}"
        raise SpecError([Problem(file.where("grid"), message)])
    rows, problems, unwanted = [], [], set()
    for cell in _cells(file):
        made: dict[str, Row | None] = {}
        for title, row in sorted(declared.items(), key=lambda item: item[1].solve is not None):
            made[title] = None
            label = ", ".join([title] * bool(title) + [f"{o.name}={shown(o.value)}" for o in cell])
            settings = [*file.overrides(), *row.overrides(), *cell, *changes]
            with suppress(SpecError):  # the settings alone may tell, also if they give no model
                if not _is_kept(file, {setting.name: setting.value for setting in settings}):
                    unwanted.add(label)
            try:
                made[title] = _row(label, row, load_with(_base(path, file, row), settings), made)
            except SpecError as error:
                found = [replace(p, context=_in_row(label, p)) for p in error.problems]
                problems += [] if label in unwanted else found
        rows += [(list(declared).index(title), row) for title, row in made.items() if row]
    if problems:
        raise SpecError(reversed({(p.place, p.message): p for p in reversed(problems)}.values()))
    ordered = [row for _, row in sorted(rows, key=lambda item: item[0])]
    kept = [
        row
        for row in ordered
        if _is_kept(file, row.spec.graph.params | figures(row.spec.graph.cost))
    ]
    if not kept:
        raise SpecError([Problem(file.where("keep"), "`keep` leaves no row")])
    dropped = [row.name for row in ordered if row not in kept]
    dropped += sorted(unwanted - set(dropped))
    seeds = list(dict.fromkeys(seeds or file.seeds or ()))
    if seeds and any("train.seed" in row.spec.document.changed for row in kept):
        raise InputError(
            "this study has `seeds`, and also sets `train.seed`\n  hint: use --seeds 0,1"
        )
    return Plan(path.stem, file.doc, kept, dropped, seeds, file.images, changes)


def _plain_paths(fields: dict[str, Any]) -> dict[str, Any]:
    """So that `photos`, `./photos/` and its full path are one."""
    paths = {key: value for key, value in fields.items() if key in PATHS and value}
    return fields | {key: os.path.relpath(Path(value).expanduser()) for key, value in paths.items()}


def _cells(file: StudyFile) -> Iterator[list[Override]]:
    for values in product(*file.grid.values()):
        pairs = zip(file.grid, values, strict=True)
        yield [Override(key, value, file.where("grid", key)) for key, value in pairs]


def _base(study: Path, file: StudyFile, row: RowDecl) -> str:
    if (name := row.base or file.base) is None:
        raise SpecError(
            [Problem(file.where(), "a study needs a `base:` spec", "as in base: jit_b16")]
        )
    return os.fspath(find_file(name, [study.parent]) or name)


def _row(name: str, declared: RowDecl, spec: Spec, others: dict[str, Row | None]) -> Row | None:
    if not (solve := declared.solve):
        return Row(name, spec, declared.published)
    try:
        if solve.of not in list(others)[:-1]:
            raise unknown("row", solve.of, list(others)[:-1])
        if not (other := others[solve.of]):
            return None  # its own problem is reported
        target = getattr(other.spec.graph.cost, solve.match)
        setting = solved(spec, solve, target)
    except Fault as fault:
        raise SpecError([fault.at(solve.where())]) from None
    spec = load_with(spec, [setting])
    miss = getattr(spec.graph.cost, solve.match) / max(target, 1) - 1
    note = f"{setting.name}={shown(setting.value)}: {solve.match} {miss:+.1%} from {solve.of}"
    return Row(name, spec, declared.published, note)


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
