"""A study's plan: its trials, the runs that they share, and their cost."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from archspec import Spec
from archspec.api import load_with
from archspec.estimate.training import training_flops
from archspec.graph.stored import digest
from archspec.spec.overrides import Override
from archspec_runtime.data.of_spec import has_free_classes
from archspec_runtime.store.identity import Inputs, run_identity, score_identity


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    spec: Spec
    published: dict[str, str]
    note: str = ""
    keeps_floor: bool = False  # of results that release 0.1.0 stored

    @cached_property
    def training(self) -> str:
        """Equal for rows that train alike from the same seed, as far as shows without the data."""
        identity, data = run_identity(self.spec, Inputs()), self.spec.train.data
        identity["train"].pop("seed", None)
        source = data and os.path.relpath(Path(data).expanduser()), self.spec.data.model_dump()
        return digest(identity, source, has_free_classes(self.spec))


@dataclass(frozen=True)
class Trial:
    """A row with one seed."""

    row: Row
    seed: int

    @property
    def task(self) -> str:
        """Equal for trials that one training run serves."""
        return digest(self.row.training, self.seed)[:12]

    @cached_property
    def spec(self) -> Spec:
        return load_with(self.row.spec, [Override.of("train.seed", self.seed)])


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
            if (twin := first.setdefault(self._result_of(row), row)) is not row:
                notes.append(
                    f"With these settings, `{row.name}` is no different from `{twin.name}`."
                )
        return notes

    def _result_of(self, row: Row) -> str:
        spec = row.spec
        protocol = spec.score.model_dump(), spec.train.val_data, spec.train.val_images
        return score_identity(spec, self.trials(row)[0].task, protocol)

    def steps(self, row: Row) -> float | None:
        """For one seed, if the size of an epoch is known or not needed."""
        recipe = row.spec.train
        return recipe.steps or (recipe.epochs or 0) * (self.images or 0) / recipe.batch_size or None

    def training_flops(self, row: Row) -> float | None:
        steps = self.steps(row)
        return steps and steps * row.spec.train.batch_size * training_flops(row.spec)
