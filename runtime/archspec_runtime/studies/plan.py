"""A study's plan: its trials, the runs that they share, and their cost."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from archspec import InputError, Spec
from archspec.api import changed
from archspec.estimate.training import snapshot_bytes, training_flops
from archspec.graph.canonical import digest
from archspec.graph.prune import unread_outputs
from archspec.spec.diagnostics import listing
from archspec.spec.overrides import Override
from archspec_runtime.data.spec_data import has_free_classes, with_classes
from archspec_runtime.store.identity import (
    ContentHashes,
    run_identity,
    score_identity,
    without_length,
)
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.studies.file import Halving
from archspec_runtime.studies.solve import Budget

WHOLE = Fraction(1)


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    spec: Spec
    published: dict[str, str]
    note: str = ""
    budget: Budget | None = None
    keeps_floor: bool = False  # of results that release 0.1.0 stored
    title: str = ""  # its name without the grid's part
    axes: dict[str, str] = field(default_factory=dict)  # its point on each of the grid's

    @cached_property
    def training(self) -> str:
        """Equal for rows that train alike from the same seed, as far as shows without the data."""
        return self._digest(run_identity(self.spec, ContentHashes()))

    @cached_property
    def trunk(self) -> str:
        """Equal also for rows that differ only in length, unless that sets all their rates."""
        if self.spec.train.schedule == "cosine":
            return self.training
        return self._digest(without_length(run_identity(self.spec, ContentHashes())))

    @property
    def length(self) -> tuple[float, int]:
        """As it is stated: epochs, or steps."""
        return self.spec.train.epochs or 0, self.spec.train.steps or 0

    def budget_as_trained(self, trained: Mapping[Row, Spec]) -> Budget | None:
        """`trained` has rows' specs at their data's classes, which the row to match gets too."""
        budget = self.budget
        if not (budget and budget.other and has_free_classes(budget.other)):
            return budget
        for row in self, *(other for other in trained if other.title == budget.solve.of):
            has_same_data = row.spec.train.data == budget.other.train.data
            if row in trained and has_same_data and has_free_classes(row.spec):
                return replace(budget, other=with_classes(budget.other, trained[row].classes))
        return budget

    def check_budget(self, trained: Mapping[Row, Spec]) -> None:
        """The data's classes may move its cost off the budget that it was sized for."""
        budget, spec = self.budget_as_trained(trained), trained[self]
        if budget and abs(budget.miss(spec)) > budget.solve.within:
            message = f"with the data's {spec.classes} classes, `{self.name}` has "
            hint = f"add --set classes={spec.classes}, to solve for those"
            raise InputError(f"{message}{budget.note(spec)}\n  hint: {hint}")

    def _digest(self, identity: dict[str, Any]) -> str:
        data = self.spec.train.data
        identity["train"].pop("seed", None)
        source = data and os.path.relpath(Path(data).expanduser()), self.spec.data.model_dump()
        return digest(identity, source, has_free_classes(self.spec))


@dataclass(frozen=True)
class Trial:
    """A row with one seed. In a round of halving, it is measured after a share of its length."""

    row: Row
    seed: int
    share: Fraction = WHOLE
    is_scored: bool = True

    @property
    def task(self) -> str:
        """Equal for trials that one run serves, with its branches."""
        return digest(self.row.trunk, self.seed)[:12]

    @property
    def pause(self) -> str:
        """What sets its result apart from that of the whole run, as it is stored."""
        return "" if self.share == WHOLE else f"{self.share}{', unscored' * (not self.is_scored)}"

    @cached_property
    def spec(self) -> Spec:
        if self.seed == self.row.spec.train.seed:
            return self.row.spec
        return changed(self.row.spec, [Override.of("train.seed", self.seed)])

    def last_step(self, steps: int) -> int:
        """Of a run of so many steps."""
        return math.ceil(self.share * steps)


def _unread_outputs_note(spec: Spec) -> str:
    is_wasteful = next(unread_outputs(spec.graph), None)
    return "its cost includes weights whose outputs nothing reads" if is_wasteful else ""


def by_task(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    """The shortest of each come first, so that the longer ones can branch from them."""
    tasks = defaultdict(list)
    for trial in trials:
        tasks[trial.task].append(trial)
    return {key: sorted(own, key=lambda trial: trial.row.length) for key, own in tasks.items()}


def by_length(rows: Iterable[Row]) -> list[list[Row]]:
    """The groups within which rows may be ranked."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.length].append(row)
    return list(groups.values())


@dataclass(frozen=True)
class Plan:
    name: str
    doc: str
    rows: list[Row]
    dropped: list[str]  # the rows that `keep:` filtered out
    seeds: Sequence[int]  # empty for each row's own
    images: int | None  # in an epoch
    changes: Sequence[Override]  # from outside the file
    halving: Halving | None = None

    @cached_property
    def shares(self) -> list[Fraction]:
        """Of its length, that a row has trained for at the end of each round."""
        if not (halving := self.halving):
            return [WHOLE]
        most = max(map(len, by_length(self.rows)))
        rounds = halving.rounds or max(2, round(math.log(most, halving.factor)))
        return [Fraction(1, halving.factor**left) for left in reversed(range(rounds))]

    def trials(self, row: Row, share: Fraction = WHOLE) -> list[Trial]:
        is_scored = share == WHOLE or not self.halving or self.halving.by != "val_loss"
        return [Trial(row, s, share, is_scored) for s in self.seeds or [row.spec.train.seed]]

    def tasks(self) -> dict[str, list[Trial]]:
        """Those of the full grid."""
        return by_task(trial for row in self.rows for trial in self.trials(row))

    def rows_in_round(self, number: int) -> int:
        """If none fails or ties. Rounds count from 0."""
        factor = self.halving.factor**number if self.halving else 1
        return sum(math.ceil(len(rows) / factor) for rows in by_length(self.rows))

    def share_of_grid(self) -> float:
        """Of the full grid's training that halving does, if the rows that go on are typical."""
        added = (b - a for a, b in pairwise([Fraction(0), *self.shares]))
        return float(sum(self.rows_in_round(n) * own for n, own in enumerate(added))) / len(
            self.rows
        )

    def notes(self, trained: Mapping[Row, Spec]) -> list[str]:
        """What was solved for, and which rows the settings have made one and the same."""
        notes = []
        for row in self.rows:
            spec, budget = trained.get(row, row.spec), row.budget_as_trained(trained)
            own = budget.note(spec) if budget else "", row.note, _unread_outputs_note(spec)
            notes += [f"{row.name}: {', '.join(filter(None, own))}."] * any(own)
        cut_short = defaultdict(list)
        for row in self.rows:
            if (schedule := self.schedule(row.spec)) and schedule.ends_in_warmup:
                cut_short[schedule.warmup_steps].append(row.name)
        for steps, names in cut_short.items():
            which = "Every row" if len(names) == len(self.rows) else listing(names)
            notes.append(f"{which}: training ends inside the warm-up (train.warmup_steps={steps}).")
        first: dict[str, Row] = {}
        for row in self.rows:
            if (twin := first.setdefault(self._result_of(row), row)) is not row:
                notes.append(
                    f"With these settings, `{row.name}` is no different from `{twin.name}`."
                )
        return notes

    def _result_of(self, row: Row) -> str:
        spec = row.spec
        protocol = spec.score.model_dump(), spec.train.val_data, spec.train.val_images
        run = row.training, self.trials(row)[0].seed, spec.needs_guide and spec.sample.guide
        return score_identity(spec, run, protocol)

    def schedule(self, spec: Spec) -> Schedule | None:
        """If the size of an epoch is known or not needed."""
        is_known = spec.train.steps or (spec.train.epochs and self.images)
        return Schedule.of(spec.train, self.images or 0) if is_known else None

    def training_flops(self, spec: Spec, steps: float | None = None) -> float | None:
        """For one seed, and by default for the whole length."""
        if steps is None and (schedule := self.schedule(spec)):
            steps = schedule.steps
        return steps and steps * spec.train.batch_size * training_flops(spec)

    def snapshot_bytes(self, spec: Spec) -> int | None:
        """For one seed."""
        schedule = self.schedule(spec)
        return snapshot_bytes(spec, schedule.steps) if schedule else None

    def new_steps(self) -> dict[Trial, float] | None:
        """For each run of the full grid, those that no shorter one has taken for it."""
        found = {}
        for trials in self.tasks().values():
            shared: float = 0
            firsts: dict[str, Trial] = {}
            for trial in (t for t in trials if firsts.setdefault(t.row.training, t) is t):
                if not (schedule := self.schedule(trial.row.spec)):
                    return None
                found[trial] = schedule.steps - shared
                shared = min(schedule.steps, schedule.last_shared_step)
        return found
