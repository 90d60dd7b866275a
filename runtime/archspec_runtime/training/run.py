"""A run folder: what identifies a run, and what it holds."""

import json
import platform
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from archspec import InputError, Spec, load
from archspec.files import locked, read_rows, set_aside, write_text
from archspec.graph.compare import differences
from archspec.graph.stored import architecture, digest, stored_text, training_identity
from archspec.outputs import file_stem
from archspec.spec.diagnostics import explained
from archspec.spec.recipe import HARMLESS
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.interop.checkpoints import (
    LOCK,
    checkpoint_path,
    checkpoints,
    has_checkpoint,
    is_run,
    newest_checkpoint,
    step_of,
)
from archspec_runtime.interop.weights_file import Header, Weights, WeightsFile
from archspec_runtime.progress import say
from archspec_runtime.training.metrics import Row, plot_loss
from archspec_runtime.training.schedule import Schedule
from archspec_runtime.training.trainer import Trainer


def run_identity(spec: Spec, dataset: Dataset) -> str:
    """A hash of all that a step computes from."""
    return digest(*training_identity(spec), dataset.fingerprint)


def default_folder(spec: Spec, dataset: Dataset) -> Path:
    """Where the rates depend on the length, a second length gets a folder of its own."""
    folder = Path("runs", f"{file_stem(spec.name)}-{run_identity(spec, dataset)[:8]}")
    schedule = Schedule.of(spec.train, len(dataset))
    if (own := folder.with_name(f"{folder.name}-{schedule.steps}")).exists():
        return own
    if not (file := newest_checkpoint(folder, verified=False)):
        return folder
    is_ours = schedule.continues(Schedule.of(file.spec().train, len(dataset)), file.step)
    return folder if is_ours else own


@dataclass
class Run:
    folder: Path
    spec: Spec
    dataset: Dataset
    _writer: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    _saving: Future[None] | None = None

    @contextmanager
    def claimed(self, is_new: bool = False) -> Iterator[None]:
        """Hold the folder, which is new, empty or a run's, against other trainers."""
        folder = self.folder
        if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not is_run(folder)):
            raise InputError(f"{folder} exists and is not a run\n  hint: choose another --out")
        busy = f"another process is training in {folder}\n  hint: wait, or choose another --out"
        with locked(folder / LOCK, if_held=busy), self._writer:
            if is_new and has_checkpoint(folder):  # another trainer came and went meanwhile
                raise InputError(busy)
            if is_new and read_rows(folder / "metrics.jsonl"):
                self._start_over()
            for pattern in (".partial-*", ".tmp*"):  # what a kill left of a save
                for leftover in (folder / "checkpoints").glob(pattern):
                    leftover.unlink()
            yield

    def _start_over(self) -> None:
        """The run has a log and no checkpoint: it ended before its first save, or they are gone."""
        folder, starts = self.folder, self._starts()
        fingerprint = starts[-1]["data"]["fingerprint"] if starts else self.dataset.fingerprint
        self.check_resumes(load(folder / "spec.yaml"), fingerprint, step=0)
        if not (folder / "loss.png").exists():  # which each save draws
            return
        if (place := folder / "checkpoints").exists():
            hint = "put one back to carry on; to start from nothing, delete that folder"
            raise InputError(f"{place} has lost this run's checkpoints\n  hint: {hint}")
        say(f"Starting from nothing. The log so far is now {set_aside(folder / 'metrics.jsonl')}.")

    def check_resumes(self, old: Spec, fingerprint: str, step: int) -> None:
        """Refuse to carry on a run that was started as a different experiment."""
        new = self.spec
        before, after = ({"train": spec.train.model_dump(exclude=HARMLESS)} for spec in (old, new))
        changes = _changes(before, after)
        if (was := architecture(old.graph)) != (now := architecture(new.graph)):
            node = min(set(was) ^ set(now), key=[*was, *now].index).partition(" ")[0]
            changes += _changes(old.graph.params, new.graph.params) or [f"the model, at {node}"]
        if fingerprint != self.dataset.fingerprint:
            changes.append(f"the images: those in {new.train.data} are not those it was trained on")
        then, to_be = (Schedule.of(spec.train, len(self.dataset)) for spec in (old, new))
        if not changes and not to_be.continues(then, step):
            changes.append(f"its length: {then.steps:,} steps then, {to_be.steps:,} now")
            changes.append("(a cosine's rates follow from it; train.schedule=constant can go on)")
        if changes:
            lines = [f"cannot resume {self.folder}, since this differs from that run:", *changes]
            hint = (
                f"hint: choose another --out to start anew, with --init {self.folder} to fine-tune"
            )
            raise InputError("\n  ".join([*lines, hint]))

    def describe(self, trainer: Trainer) -> None:
        """Write the spec, and add this start to the record of versions, hardware and kernels."""
        write_text(self.folder / "spec.yaml", stored_text(self.spec))
        device = trainer.execution.device
        packages = ("archspec-diffusion", "torch", "numpy", "pillow")
        start = {
            "from_step": trainer.step,
            "versions": {"python": platform.python_version(), **{p: version(p) for p in packages}},
            "system": platform.platform(),
            "hardware": _hardware(device),
            "ranks": trainer.ranks.size,
            "threads": torch.get_num_threads(),
            **_choices(trainer),
            "kernels": {
                "optimizer": " and ".join(trainer.optimizer.parts),
                "sparse_attention": trainer.execution.kernels,
                "cpu": torch.backends.cpu.get_cpu_capability(),
            },
            "data": {"images": len(self.dataset), "fingerprint": self.dataset.fingerprint},
        }
        write_text(
            self.folder / "record.json", json.dumps([*self._starts(), start], indent=2) + "\n"
        )

    def _starts(self) -> list[dict[str, Any]]:
        if not (path := self.folder / "record.json").exists():
            return []
        try:
            return json.loads(path.read_bytes())
        except ValueError:
            say(f"{path} is damaged, and is begun anew. What is left of it is {set_aside(path)}.")
            return []

    def save(
        self,
        trainer: Trainer,
        state: dict[str, Weights],
        progress: dict[str, Any],
        rows: list[Row],
        kept: set[Path],
    ) -> None:
        """Begin to write a checkpoint and the loss plot, while training goes on."""
        header = Header(
            spec=stored_text(self.spec),
            class_names=list(self.dataset.class_names[: self.spec.classes]),
            step=trainer.step,
            progress={**progress, **_choices(trainer), "data": self.dataset.fingerprint},
        )
        path = checkpoint_path(self.folder, trainer.step)
        self._saving = self._writer.submit(self._write, path, state, header, list(rows), kept)

    def saved(self, wait: bool) -> None:
        """Raise what went wrong in the last save, if that has ended or if asked to wait."""
        if self._saving and (wait or self._saving.done()):
            saving, self._saving = self._saving, None
            try:
                saving.result()
            except OSError as error:
                hint = "the checkpoints from before are kept; the same command carries on from them"
                raise InputError(f"cannot save: {explained(error)}\n  hint: {hint}") from None

    def _write(
        self,
        path: Path,
        state: dict[str, Weights],
        header: Header,
        rows: list[Row],
        kept: set[Path],
    ) -> None:
        """Old checkpoints go only once this one is whole, and those in `kept` not yet."""
        WeightsFile.write(path, state, header)
        so_far = [other for other in checkpoints(self.folder) if step_of(other) <= step_of(path)]
        for old in so_far[: -self.spec.train.keep_checkpoints]:
            if old not in kept:
                old.unlink()
        if rows:
            plot_loss(rows, self.folder / "loss.png")


def _choices(trainer: Trainer) -> dict[str, Any]:
    execution = trainer.execution
    kind, precision, compiled = execution.device.type, execution.precision, execution.compiled
    return {"device": kind, "precision": precision, "compiled": compiled}


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [f"{name}: {was} then, {now} now" for name, (was, now) in differences(old, new).items()]
