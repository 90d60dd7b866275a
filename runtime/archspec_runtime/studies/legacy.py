"""Results of studies that release 0.1.0 stored, as today's entries. `study run` writes them anew.

They hold no spec. Their runs do, and where a run is gone, the result's name is a hash of it.
"""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archspec import InputError, Spec, load
from archspec.files import read_rows
from archspec.graph.canonical import digest
from archspec.graph.ir import Graph, path_text
from archspec.spec.recipe import Role, Train, fields_with
from archspec.spec.source import PATHS
from archspec_runtime.data.hashes import file_hash
from archspec_runtime.data.spec_data import has_free_classes, with_classes
from archspec_runtime.scoring.display import NAMES, sampler_of
from archspec_runtime.store.ema import scored_ema
from archspec_runtime.store.identity import ContentHashes, run_changes
from archspec_runtime.store.record import first_start
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.studies.entries import DatasetCache, Entry
lazy from archspec_runtime.scoring.reference import Reference
lazy from archspec_runtime.store.model_file import open_model

_VALIDATION = {"val_data", "val_images"}
_FLOOR = 0.05  # its default


@dataclass(frozen=True)
class LegacyResult:
    stored: dict[str, Any]
    name: str
    folder: Path
    spec: Spec | None  # of the run, which other rows may share

    @classmethod
    def read(cls, stored: dict[str, Any], path: Path, runs: Path) -> LegacyResult | None:
        if not stored.get("score"):
            return None
        spec, folder = None, runs / stored["run"]
        with suppress(InputError, OSError):
            spec = load(folder / "spec.yaml")
        return cls(stored, path.stem, folder, spec)

    @property
    def floor(self) -> float:
        return self.stored["score"]["sampled"]["floor"]

    def entry(self, spec: Spec, sources: DatasetCache) -> Entry | None:
        """What it is to a trial: its result, a stale one, or nothing."""
        if spec.sample.floor != self.floor or not self._is_of(spec):
            return None
        is_same_path = not self.spec or spec.train.data == self.spec.train.data
        if (is_current := self.is_current(spec, sources)) is None:
            return self._as_entry(spec) if is_same_path else None
        if not is_current:
            stale = "its data or weights files have changed"
            return Entry(stale=stale, keeps_floor=True) if is_same_path else None
        source = spec.score.reference or str(spec.train.data)
        used = Reference.open(source, spec.score.reference_images, spec.data).identity
        return (
            self._as_entry(spec) if used == self.stored["score"]["protocol"]["reference"] else None
        )

    def is_current(self, spec: Spec, sources: DatasetCache) -> bool | None:
        """Whether it was made from the files that this spec names. None if they cannot be read."""

        def of_files(*names: object) -> list[str]:
            hashes = (file_hash(Path(str(name)).expanduser()) for name in names if name)
            return [hashlib.sha256(bytes.fromhex(one)).hexdigest() for one in hashes]

        train, score = spec.train, spec.score
        with suppress(InputError, OSError):
            if dataset := sources.data(train.data, spec.data):
                reference = Reference.open(score.reference or str(train.data), None, spec.data)
                start = train.init and open_model(Path(train.init).expanduser()).path
                teachers = (getattr(loss, "weights_file", None) for loss in train.losses.values())
                data = ContentHashes.of(spec, dataset).first_hash, reference.identity
                networks = of_files(score.inception_weights, score.dinov2_weights)
                return _hash(data, of_files(start, *teachers), networks) == self.stored["inputs"]
        return None

    def _is_of(self, spec: Spec) -> bool:
        if scored_ema(spec.score) or spec.score.search:
            return False
        if not (run := self.spec):
            return _name_of(spec) == self.name
        if (spec.graph.cost.macs, spec.train.seed) != (run.graph.cost.macs, run.train.seed):
            return False
        spec = with_classes(spec, self.stored["classes"]) if has_free_classes(spec) else spec
        steps, inputs = self.stored["steps"], ContentHashes.stored(first_start(self.folder))
        return (
            self._is_scored_as(spec)
            and all(getattr(spec.train, n) == getattr(run.train, n) for n in _VALIDATION)
            and Schedule.of(spec.train, inputs.count or 1).steps == steps
            and not run_changes(run, inputs, spec, ContentHashes(), steps)
        )

    def _is_scored_as(self, spec: Spec) -> bool:
        score, settings = self.stored["score"], spec.score
        protocol, patch = score["protocol"], re.search(r"patch(\d+)", settings.dinov2)
        network = f"{settings.dinov2} at {settings.dinov2_grid * int(patch[1] if patch else 0)} "
        # Only a file of JiT's statistics makes `auto` JiT's protocol.
        is_open = settings.protocol == "auto" and str(settings.reference).lower().endswith(".npz")
        return (
            {**sampler_of(spec.sample), "seed": settings.seed}.items() <= score["sampled"].items()
            and protocol["samples"] == settings.samples
            and (is_open or (protocol["labels"] == "even") == (settings.protocol == "jit"))
            and (not settings.metrics or score.keys() & NAMES == {*settings.metrics})
            and protocol.get("dinov2", network).startswith(network)
        )

    def _as_entry(self, spec: Spec) -> Entry:
        rows = read_rows(self.folder / "metrics.jsonl")
        last = next((row for row in rows if row["step"] == self.stored["steps"]), {})
        names = {"time_mean", "time_std", "floor", "noise_scale", "losses", "val_data"}
        count = spec.train.val_images or min(512, 8 * spec.train.batch_size)
        return Entry(
            **{name: self.stored[name] for name in ("run", "steps", "classes", "score")},
            val_loss=last.get("val_loss"),
            yardstick=digest(spec.train.model_dump(mode="json", include=names), count),
            is_released=True,
            keeps_floor=True,
        )


def _name_of(spec: Spec) -> str:
    def fields(section: Any, left_out: set[str]) -> dict[str, Any]:
        found = section.model_dump(exclude=left_out, exclude_defaults=True)
        paths = {key: value for key, value in found.items() if key in PATHS and value}
        return found | {
            key: os.path.relpath(Path(path).expanduser()) for key, path in paths.items()
        }

    lines = [f"inputs {spec.graph.inputs}", f"outputs {spec.graph.outputs}"]
    for path, node in spec.graph.walk():
        op = node.callee
        what = (
            op.outputs if isinstance(op, Graph) else (op.name, op.model_dump(exclude_defaults=True))
        )
        lines.append(f"{path_text(path)} {what} {node.inputs}")
    lines += [f"{path} shares {first}" for path, first in spec.graph.ties.items()]
    train = fields(spec.train, fields_with(Train, Role.NONE) - _VALIDATION | {"seed"})
    training = _hash(lines, train, "classes" in spec.document.changed)
    sample = fields(spec.sample, {"compile", "kernels", *["floor"] * (spec.sample.floor == _FLOOR)})
    return _hash(_hash(training, spec.train.seed)[:12], sample, fields(spec.score, set()))[:16]


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
