"""Results of studies that release 0.1.0 stored, as today's entries. They hold no spec; runs do."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archspec import InputError, Spec, load
from archspec.files import read_rows
from archspec.graph.stored import digest
from archspec_runtime.data.hashes import file_hash
from archspec_runtime.identity import Inputs, run_changes
from archspec_runtime.scoring.display import NAMES, sampler_of
from archspec_runtime.studies.entries import Entry, Sources
from archspec_runtime.training.inputs import has_free_classes, with_classes
from archspec_runtime.training.record import first_start
from archspec_runtime.training.schedule import Schedule
lazy from archspec_runtime.interop.model_file import open_model
lazy from archspec_runtime.scoring.reference import Reference


@dataclass(frozen=True)
class Released:
    stored: dict[str, Any]
    folder: Path
    spec: Spec  # of the run, which other rows may share
    inputs: Inputs

    @classmethod
    def read(cls, stored: dict[str, Any], runs: Path) -> Released | None:
        with suppress(InputError, OSError):
            if stored.get("score"):
                folder = runs / stored["run"]
                return cls(
                    stored, folder, load(folder / "spec.yaml"), Inputs.stored(first_start(folder))
                )
        return None

    @property
    def floor(self) -> float:
        return self.stored["score"]["sampled"]["floor"]

    def is_of(self, spec: Spec) -> bool:
        """Whether it was trained and scored with these settings, whatever the sampler's floor."""
        score, steps, settings = self.stored["score"], self.stored["steps"], spec.score
        if (spec.graph.cost.macs, spec.train.seed) != (
            self.spec.graph.cost.macs,
            self.spec.train.seed,
        ):
            return False
        spec, protocol = self._fitted(spec), score["protocol"]
        how = {**sampler_of(spec.sample), "seed": settings.seed, "floor": self.floor}
        is_even = settings.protocol == "jit" or (
            settings.protocol == "auto" and self._is_jits(spec)
        )
        network = re.match(r"(\S+) at (\d+) pixels", protocol.get("dinov2", ""))
        patch = re.search(r"patch(\d+)", settings.dinov2)
        return (
            how.items() <= score["sampled"].items()
            and protocol["samples"] == settings.samples
            and (protocol["labels"] == "even") == is_even
            and (not settings.metrics or score.keys() & NAMES == {*settings.metrics})
            and (
                not network
                or (network[1], int(network[2]))
                == (settings.dinov2, settings.dinov2_grid * int(patch[1] if patch else 0))
            )
            and Schedule.of(spec.train, self.inputs.count or 1).steps == steps
            and not run_changes(self.spec, self.inputs, spec, Inputs(), steps)
        )

    def entry(self, spec: Spec, sources: Sources) -> Entry | None:
        """For a spec that it is of. None if it is of other data."""
        stored, spec = self.stored, self._fitted(spec)
        is_same_path = spec.train.data == self.spec.train.data
        if not (dataset := sources.data(spec.train.data, spec.data)):
            return self._as_entry() if is_same_path else None
        with suppress(InputError, OSError):
            source = spec.score.reference or str(spec.train.data)
            if _hash_of_inputs(spec, Inputs.of(spec, dataset), source) != stored["inputs"]:
                return (
                    Entry(stale="its data or weights files have changed") if is_same_path else None
                )
            used = Reference.open(source, spec.score.reference_images, spec.data)
            if used.identity != stored["score"]["protocol"]["reference"]:
                return None
        return self._as_entry()

    def _as_entry(self) -> Entry:
        rows = [
            row
            for row in read_rows(self.folder / "metrics.jsonl")
            if row["step"] == self.stored["steps"]
        ]
        # It was the row's own objective, at the row's own times.
        names = {"time_mean", "time_std", "floor", "noise_scale", "losses", "val_data"}
        count = self.spec.train.val_images or min(512, 8 * self.spec.train.batch_size)
        return Entry(
            **{name: self.stored[name] for name in ("run", "steps", "classes", "score")},
            format=1,
            val_loss=rows[0].get("val_loss") if rows else None,
            yardstick=digest(self.spec.train.model_dump(mode="json", include=names), count),
        )

    def _fitted(self, spec: Spec) -> Spec:
        return with_classes(spec, self.stored["classes"]) if has_free_classes(spec) else spec

    def _is_jits(self, spec: Spec) -> bool:
        """Only a file of JiT's statistics makes `auto` JiT's protocol."""
        is_file = str(spec.score.reference).lower().endswith(".npz")
        return is_file and self.stored["score"]["protocol"]["labels"] == "even"


def _hash_of_inputs(spec: Spec, inputs: Inputs, reference: str) -> str:
    def of_files(*names: object) -> list[str]:
        hashes = (file_hash(Path(str(name)).expanduser()) for name in names if name)
        return [hashlib.sha256(bytes.fromhex(one)).hexdigest() for one in hashes]

    train, score = spec.train, spec.score
    start = train.init and open_model(Path(train.init).expanduser()).path
    parts = (
        (inputs.first_hash, Reference.open(reference, None, spec.data).identity),
        of_files(start, *(getattr(loss, "weights_file", None) for loss in train.losses.values())),
        of_files(score.inception_weights, score.dinov2_weights),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()
