"""A study's plan: its trials, the runs that they share, and their cost."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from archspec import Spec
from archspec.graph.stored import architecture, digest
from archspec.spec.overrides import Override
from archspec.spec.recipe import HARMLESS, HOW_IT_RUNS, Sample
from archspec.spec.source import PATHS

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
        return self.key_with({"floor": self.row.spec.sample.floor}, "with its floor")

    def key_with(self, floor: dict[str, float], *rest: str) -> str:
        spec = self.row.spec
        changed = spec.sample.model_dump(exclude=HOW_IT_RUNS | {"floor"}, exclude_defaults=True)
        sample = {
            name: value
            for name in Sample.model_fields
            if (value := (changed | floor).get(name)) is not None
        }
        score = _plain_paths(spec.score.model_dump(exclude_defaults=True))
        return digest(self.task, sample, score, *rest)[:16]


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


def _plain_paths(fields: dict[str, Any]) -> dict[str, Any]:
    """So that `photos`, `./photos/` and its full path are one."""
    paths = {key: value for key, value in fields.items() if key in PATHS and value}
    return fields | {key: os.path.relpath(Path(value).expanduser()) for key, value in paths.items()}
