"""A study's plan: its trials, the runs that they share, and their cost."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from archspec import Spec
from archspec.api import changed
from archspec.estimate.training import snapshot_bytes, training_flops
from archspec.graph.canonical import digest
from archspec.spec.overrides import Override
from archspec_runtime.data.spec_data import has_free_classes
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

    def notes(self, trained: Mapping[Row, Spec] = frozendict()) -> list[str]:
        """What was solved for, and which rows the settings have made one and the same."""
        notes = []
        for row in self.rows:
            spec, budget = trained.get(row, row.spec), row.budget
            if budget:
                matched = [row] if row in trained else []
                matched += [other for other in trained if other.title == budget.solve.of]
                budget = budget.given((other.spec, trained[other]) for other in matched)
            own = budget.note(spec) if budget else "", row.note
            notes += [f"{row.name}: {', '.join(filter(None, own))}."] * any(own)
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

    def schedule(self, row: Row) -> Schedule | None:
        """If the size of an epoch is known or not needed."""
        recipe = row.spec.train
        is_known = recipe.steps or (recipe.epochs and self.images)
        return Schedule.of(recipe, self.images or 0) if is_known else None

    def training_flops(self, row: Row, steps: float | None = None) -> float | None:
        """For one seed, and by default for the whole length."""
        if steps is None and (schedule := self.schedule(row)):
            steps = schedule.steps
        return steps and steps * row.spec.train.batch_size * training_flops(row.spec)

    def snapshot_bytes(self, row: Row) -> int | None:
        """For one seed."""
        schedule = self.schedule(row)
        return snapshot_bytes(row.spec, schedule.steps) if schedule else None

    def new_steps(self) -> dict[Trial, float] | None:
        """For each run of the full grid, those that no shorter one has taken for it."""
        found = {}
        for trials in self.tasks().values():
            shared: float = 0
            firsts: dict[str, Trial] = {}
            for trial in (t for t in trials if firsts.setdefault(t.row.training, t) is t):
                if not (schedule := self.schedule(trial.row)):
                    return None
                found[trial] = schedule.steps - shared
                shared = min(schedule.steps, schedule.last_shared_step)
        return found
