"""What has become of each trial. With a file for each, many jobs can write at once.

A file is named by its trial's identity, so that it is found at once. Under any other name it is
found by what it holds.
"""

import json
import shutil
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from archspec import InputError, Spec, load
from archspec.api import load_stored
from archspec.files import locked, read_rows, refuse_newer, write_text
from archspec.graph.canonical import digest
from archspec.graph.stored import stored_text
from archspec.spec.recipe import Role, fields_with
from archspec_runtime.data.spec_data import has_free_classes, with_classes
from archspec_runtime.store.identity import IMAGES, changed_text
from archspec_runtime.studies.entries import FORMAT, DatasetCache, Entry, trial_identity
from archspec_runtime.studies.legacy import LegacyResult
from archspec_runtime.studies.plan import Plan, Row, Trial


class ResultStore:
    def __init__(self, runs: Path) -> None:
        self.runs, self.sources = runs, DatasetCache()
        self._current_inputs = cache(lambda trial: self.sources.of(trial.spec))
        self._found: dict[Trial, tuple[Entry, Path]] = {}

    def read(self, trial: Trial) -> Entry:
        return self._find(trial)[0]

    def as_trained(self, trial: Trial) -> Spec:
        """With the classes of its data."""
        return self._current_inputs(trial)[0]

    def samples(self, trial: Trial) -> Path:
        return self._find(trial)[1].with_suffix(".png")

    def new_samples(self, trial: Trial) -> Path:
        return self._path(trial).with_suffix(".png")

    def new_entry(self, trial: Trial) -> Entry:
        """An entry with today's inputs, and no result."""
        spec, inputs = self._current_inputs(trial)
        own = spec.graph.cost.macs, trial.seed
        return Entry(
            classes=spec.classes,
            spec=stored_text(spec),
            pause=trial.pause,
            macs_and_seed=own,
            inputs=inputs,
            keeps_floor=trial.row.keeps_floor,
        )

    def write(self, trial: Trial, entry: Entry) -> None:
        write_text(self._path(trial), json.dumps(entry.model_dump(), indent=1))
        self._found.pop(trial, None)

    def fail(self, trial: Trial, error: str) -> None:
        """A result that the trial already had stays."""
        self.refresh()
        if not (entry := self.read(trial)).is_done:
            kept = entry.model_dump(include={"run", "steps"})
            self.write(trial, self.new_entry(trial).model_copy(update={**kept, "error": error}))

    def adopt(self, trial: Trial) -> None:
        """Write a result of release 0.1.0 anew, with all that it depends on."""
        entry, grid, new_entry = self.read(trial), self.samples(trial), self.new_entry(trial)
        if entry.score and not entry.spec and IMAGES in new_entry.inputs.hashes:
            if grid.exists():
                shutil.copy(grid, self.new_samples(trial))
            own = {name: getattr(new_entry, name) for name in ("spec", "macs_and_seed", "inputs")}
            self.write(trial, entry.model_copy(update=own))

    def outdated_runs(self, trial: Trial) -> set[Path]:
        """Runs of release 0.1.0 know only a sample of their data. Its results know more."""
        released = [stored for stored in self._stored.values() if isinstance(stored, LegacyResult)]
        current = {r.folder for r in released if r.is_current(trial.spec, self.sources)}
        return {stored.folder for stored in released} - current

    def refresh(self) -> None:
        """After other processes have written."""
        self._found.clear()
        vars(self).pop("_stored", None)

    def run_lock(self, run: str) -> AbstractContextManager[None]:
        """Wait until no other study's task is at work in this run."""
        return locked(self.runs / "studies" / f".{run}.lock")

    def metrics(self, entry: Entry) -> list[dict[str, Any]]:
        """Up to the study's last step, though the run may have been trained further."""
        rows = read_rows(self.runs / entry.run / "metrics.jsonl") if entry.run else []
        return [row for row in rows if row["step"] <= entry.steps]

    def state(self, trial: Trial) -> str:
        entry = self.read(trial)
        if entry.is_done:
            return "done"
        if entry.error or entry.stale:
            return (
                f"failed: {entry.error.splitlines()[0]}" if entry.error else f"stale: {entry.stale}"
            )
        if not (rows := self.metrics(entry)):
            return "waiting"
        step = rows[-1]["step"]
        return "trained" if step >= entry.steps else f"at step {step:,} of {entry.steps:,}"

    def with_stored_floors(self, plan: Plan) -> Plan:
        """Release 0.1.0 sampled every model with a floor. A study that it began keeps its own."""

        def kept(row: Row, floor: float) -> Row:
            notes = filter(None, [row.note, f"sample.floor={floor}, as in the stored results"])
            spec = load(row.spec, sample={"floor": floor})
            return replace(row, spec=spec, note=", ".join(notes), keeps_floor=True)

        def entries(row: Row) -> list[Entry]:
            return list(map(self.read, plan.trials(row)))

        rows = [
            r
            for r in plan.rows
            if not (r.spec.sample.floor or r.spec.is_user_set("sample", "floor"))
        ]
        found = self._stored.values()
        stored = {s.floor for s in found if isinstance(s, LegacyResult)}
        scores = (s.score for s in found if isinstance(s, Entry) and s.keeps_floor and s.score)
        stored = (stored | {score["sampled"]["floor"] for score in scores}) - {0}
        if not stored or any(entry.score for row in rows for entry in entries(row)):
            return plan
        floors = {
            r: f for f in stored for r in rows if any(e.keeps_floor for e in entries(kept(r, f)))
        }
        changed = {row: kept(row, floors.get(row, max(floors.values()))) for row in rows if floors}
        return replace(plan, rows=[changed.get(row, row) for row in plan.rows])

    def _find(self, trial: Trial) -> tuple[Entry, Path]:
        if trial not in self._found:
            own = self._path(trial)
            found = [(stored, own)] if isinstance(stored := self._load(own), Entry) else []
            if not (found and found[0][0].is_done):
                others = (
                    (self._as_entry(other, trial), path)
                    for path, other in self._stored.items()
                    if path != own
                )
                found += [(entry, path) for entry, path in others if entry]
            # A result, or else what is under way, or else the reason why none counts.
            best = min(
                found,
                key=lambda item: (not item[0].is_done, bool(item[0].stale), not item[0].spec),
                default=None,
            )
            self._found[trial] = best or (Entry(), own)
        return self._found[trial]

    def _as_entry(self, stored: Entry | LegacyResult | None, trial: Trial) -> Entry | None:
        """What this stored result is to the trial: its own, a stale one, or nothing."""
        spec, now = self._current_inputs(trial)
        if isinstance(stored, LegacyResult) and not trial.pause:
            entries = (other for other in self._stored.values() if isinstance(other, Entry))
            is_adopted = any(other.score == stored.stored["score"] for other in entries)
            return None if is_adopted else stored.entry(trial.spec, self.sources)
        if (
            not isinstance(stored, Entry)
            or not stored.is_done
            or stored.pause != trial.pause
            or stored.macs_and_seed != (spec.graph.cost.macs, trial.seed)
        ):
            return None
        with suppress(InputError):  # such as a result whose plugin is not loaded
            old, then = _spec(stored.spec), stored.inputs
            new = with_classes(trial.spec, stored.classes) if has_free_classes(trial.spec) else spec
            if trial_identity(new, then, trial.pause) != trial_identity(old, then, trial.pause):
                return None
            # What cannot be read now must at least be named as it was.
            unseen, changed = then.hashes.keys() - now.hashes, now.changed_since(then)
            if not changed and (not unseen or _paths(old) == _paths(new)):
                return stored
            if changed and all(now.places.get(name) == then.places.get(name) for name in changed):
                return Entry(stale=changed_text(changed[0], now), keeps_floor=stored.keeps_floor)
        return None

    @cached_property
    def _stored(self) -> dict[Path, Entry | LegacyResult | None]:
        """The newest first."""
        paths = sorted(
            (self.runs / "studies").glob("[!.]*.json"), key=lambda p: -p.stat().st_mtime_ns
        )
        return {path: self._load(path) for path in paths}

    def _load(self, path: Path) -> Entry | LegacyResult | None:
        try:
            content = json.loads(path.read_bytes())
            if "format" not in content:
                return LegacyResult.read(content, path, self.runs)
            refuse_newer(path, content["format"], FORMAT)
            return Entry.model_validate(content)
        except FileNotFoundError:
            return None
        except ValueError, TypeError:
            return Entry(error=f"{path} is damaged; `study run` makes it again from the run")

    def _path(self, trial: Trial) -> Path:
        spec, inputs = self._current_inputs(trial)
        unseen = None if IMAGES in inputs.hashes else _paths(spec)
        name = digest(trial_identity(spec, inputs, trial.pause), unseen)[:16]
        return self.runs / "studies" / f"{name}.json"


@cache
def _spec(text: str) -> Spec:
    return load_stored(text, "a study's result")


def _paths(spec: Spec) -> list[object]:
    teachers = [getattr(loss, "weights_file", None) for loss in spec.losses.values()]
    sections = spec.data, spec.train, spec.score
    named = [
        section.model_dump(include=fields_with(type(section), Role.CONTENT)) for section in sections
    ]
    return [*named, spec.train.val_data, *teachers, *filter(None, [spec.sample.guide])]
