"""What has become of each trial. With a file for each, many jobs can write at once."""

import json
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from archspec import load
from archspec.files import locked, read_rows, write_text
from archspec_runtime.studies.plan import Plan, Row, Trial

_FORMER_FLOORS = 0.05, 0.03  # release 0.1.0's default, and PixSGR's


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
        path = self._found(trial)
        try:
            return Entry.model_validate_json(path.read_bytes()) if path.exists() else Entry()
        except ValidationError:
            return Entry(error=f"{path} is damaged; `study run` makes it again from the run")

    def with_stored_floors(self, plan: Plan) -> Plan:
        """Release 0.1.0 sampled every model with a floor. A study that it began keeps its own."""
        rows = [
            row
            for row in plan.rows
            if not (row.spec.sample.floor or row.spec.states("sample", "floor"))
        ]
        floors = {
            row: floor
            for row in rows
            for trial in plan.trials(row)
            for floor in _FORMER_FLOORS
            if self._former_path(trial, floor).exists()
        }

        def kept(row: Row) -> Row:
            floor = floors.get(row, max(floors.values()))
            note = ", ".join(
                filter(None, [row.note, f"sample.floor={floor}, as in the stored results"])
            )
            return replace(row, spec=load(row.spec, sample={"floor": floor}), note=note)

        return replace(plan, rows=[kept(r) if floors and r in rows else r for r in plan.rows])

    def write(self, trial: Trial, entry: Entry) -> None:
        write_text(self._path(trial), json.dumps(entry.model_dump(), indent=1))

    def fail(self, trial: Trial, error: str) -> None:
        self.write(trial, self.read(trial).model_copy(update={"score": None, "error": error}))

    def turn_at(self, run: str) -> AbstractContextManager[None]:
        """Wait until no other study's task is at work in this run."""
        return locked(self.runs / "studies" / f".{run}.lock")

    def samples(self, trial: Trial) -> Path:
        return self._found(trial).with_suffix(".png")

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

    def _found(self, trial: Trial) -> Path:
        own, former = self._path(trial), self._former_path(trial, trial.row.spec.sample.floor)
        return former if former.exists() and not own.exists() else own

    def _former_path(self, trial: Trial, floor: float) -> Path:
        key = trial.key_with({} if floor == _FORMER_FLOORS[0] else {"floor": floor})
        return self.runs / "studies" / f"{key}.json"

    def _path(self, trial: Trial) -> Path:
        return self.runs / "studies" / f"{trial.key}.json"
