"""What has become of each trial. With a file for each, many jobs can write at once."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from archspec.files import locked, read_rows, write_text
from archspec_runtime.studies.plan import Trial


class Entry(BaseModel):
    run: str = ""  # its folder's name, once it has started
    steps: int = 0
    classes: int = 0
    inputs: str = ""  # a hash of the data and the reference
    score: dict[str, Any] | None = None
    error: str = ""


@dataclass(frozen=True)
class Ledger:
    runs: Path

    def read(self, trial: Trial) -> Entry:
        path = self._path(trial)
        return Entry.model_validate_json(path.read_bytes()) if path.exists() else Entry()

    def write(self, trial: Trial, entry: Entry) -> None:
        write_text(self._path(trial), json.dumps(entry.model_dump(), indent=1))

    def fail(self, trial: Trial, error: str) -> None:
        self.write(trial, self.read(trial).model_copy(update={"score": None, "error": error}))

    def turn_at(self, run: str) -> AbstractContextManager[None]:
        """Wait until no other study's task is at work in this run."""
        return locked(self.runs / "studies" / f".{run}.lock")

    def samples(self, trial: Trial) -> Path:
        return self._path(trial).with_suffix(".png")

    def metrics(self, entry: Entry) -> list[dict[str, Any]]:
        return read_rows(self.runs / entry.run / "metrics.jsonl") if entry.run else []

    def state(self, trial: Trial) -> str:
        entry = self.read(trial)
        if entry.score:
            return "done"
        if entry.error:
            return f"failed: {entry.error.splitlines()[0]}"
        if not (rows := self.metrics(entry)):
            return "waiting"
        step = rows[-1]["step"]
        return "trained" if step >= entry.steps else f"at step {step:,} of {entry.steps:,}"

    def _path(self, trial: Trial) -> Path:
        return self.runs / "studies" / f"{trial.key}.json"
