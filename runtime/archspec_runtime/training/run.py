"""A run folder: whether it holds this run, and what is written into it."""

import platform
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import torch

from archspec import InputError, Spec, load
from archspec.files import locked, read_rows, set_aside, write_text
from archspec.graph.canonical import digest
from archspec.graph.stored import stored_text
from archspec.spec.diagnostics import error_message, listing
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.data.hashes import encoder_hashes
from archspec_runtime.store.checkpoints import (
    LOCK,
    checkpoint_path,
    checkpoints,
    has_checkpoint,
    is_run,
    step_of,
)
from archspec_runtime.store.identity import (
    IMAGES,
    ContentHashes,
    run_changes,
    run_identity,
    without_length,
)
from archspec_runtime.store.record import add_start, amend_start, last_start
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.store.snapshots import snapshots_before, write_snapshot
from archspec_runtime.store.weights_file import Damaged, Header, Weights, WeightsFile
from archspec_runtime.system.progress import say
from archspec_runtime.training.metrics import Row, plot_loss, rows_up_to
from archspec_runtime.training.trackers import Trackers
from archspec_runtime.training.trainer import Trainer


@dataclass
class Run:
    folder: Path
    spec: Spec
    dataset: Dataset
    inputs: ContentHashes
    branch_sources: Sequence[Path] = ()  # runs that may hold its first steps
    until: int | None = None  # the step at which to pause
    wanted_steps: Collection[int] = ()  # whose checkpoints are for others to use
    study: str | None = None
    title: str = ""  # in a tracker
    _writer: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1), init=False)
    _saving: Future[None] | None = field(default=None, init=False)

    @property
    def schedule(self) -> Schedule:
        return Schedule.of(self.spec.train, len(self.dataset))

    @property
    def last_step(self) -> int:
        return self.until or self.schedule.steps

    @cached_property
    def kept_steps(self) -> set[float]:
        """Those whose checkpoints newer ones do not replace."""
        steps: set[float] = {*self.wanted_steps, self.until or 0, self.spec.own_guide_step}
        if self.spec.train.schedule == "cooldown":
            steps.add(self.schedule.last_shared_step)
        return steps

    @cached_property
    def trunk_hash(self) -> str:
        """Equal for runs that differ only in length. It spares loading the specs of the others."""
        return digest(without_length(run_identity(self.spec, self.inputs)))[:16]

    def trackers(self, step: int) -> Trackers:
        so_far = rows_up_to(self.folder, step)
        name = self.title or self.folder.resolve().name
        return Trackers(self.folder, self.spec, name, self.study, step, so_far)

    @contextmanager
    def lock_folder(self, is_new: bool = False) -> Iterator[None]:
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
            for place, pattern in product(("checkpoints", "snapshots"), (".partial-*", ".tmp*")):
                for leftover in (folder / place).glob(pattern):  # of a save that was killed
                    leftover.unlink()
            yield

    def _start_over(self) -> None:
        """The run has a log and no checkpoint: it ended before its first save, or they are gone."""
        folder = self.folder
        self.check_resumes(None)
        if not (folder / "loss.png").exists():  # which each save draws
            return
        if (place := folder / "checkpoints").exists():
            hint = "put one back to resume; to start from nothing, delete that folder"
            raise InputError(f"{place} has lost this run's checkpoints\n  hint: {hint}")
        written = "metrics.jsonl", "scores.jsonl", "samples", "snapshots", "wandb"
        earlier = [folder / name for name in written]
        names = [set_aside(path).name for path in earlier if path.exists()]
        say(f"Starting from nothing. What {folder} held so far is now {listing(names)}.")

    def changes(self, checkpoint: WeightsFile | None) -> list[str]:
        """How this run differs from the one in its folder, up to that checkpoint."""
        start = last_start(self.folder)
        if checkpoint:
            old, header = checkpoint.spec(), checkpoint.header
            then = ContentHashes.stored(header.progress, header.class_names)
        else:
            old, then = load(self.folder / "spec.yaml"), ContentHashes.stored(start)
        now, bad = self.inputs, start.get("unreadable")
        is_due = bad and bad["all"] == then.hashes.get(IMAGES) and then.count == now.count
        if bad and is_due and self.dataset.images.content_hash(bad["index"]) == bad["others"]:
            now = now.model_copy(update={"hashes": now.hashes | {IMAGES: bad["all"]}})
        return run_changes(old, then, self.spec, now, checkpoint.step if checkpoint else 0)

    def note_unreadable(self, index: int) -> None:
        """So that this one image may be replaced."""
        hashes = {
            "all": self.inputs.hashes[IMAGES],
            "others": self.dataset.images.content_hash(index),
        }
        amend_start(self.folder, {"unreadable": {"index": index, **hashes}})

    def check_resumes(self, checkpoint: WeightsFile | None) -> None:
        """Refuse to carry on a run that was started as a different experiment."""
        if changes := self.changes(checkpoint):
            lines = [f"cannot resume {self.folder}, since this differs from that run:", *changes]
            hint = "hint: restore any file that has changed; for the run's own settings, use "
            hint += f"`archspec train {self.folder}`.\n  Or "
            hint += f"choose another --out to start anew, with --init {self.folder} to fine-tune"
            raise InputError("\n  ".join([*lines, hint]))

    def record_start(self, trainer: Trainer) -> None:
        """Write the spec, and add this start to the record of versions, hardware and kernels."""
        write_text(self.folder / "spec.yaml", stored_text(self.spec))
        device = trainer.execution.device
        packages = ("archspec-diffusion", "torch", "numpy", "pillow")
        start = {
            "from_step": trainer.step,
            "versions": {"python": platform.python_version(), **{p: version(p) for p in packages}},
            "system": platform.platform(),
            "hardware": _hardware(device),
            "threads": torch.get_num_threads(),
            **_choices(trainer),
            "kernels": {
                "optimizer": " and ".join(trainer.optimizer.parts),
                "sparse_attention": trainer.execution.kernels,
                "cpu": torch.backends.cpu.get_cpu_capability(),
            },
            "inputs": self.inputs.model_dump(),
        }
        if bad := last_start(self.folder).get("unreadable"):
            start["unreadable"] = bad
        add_start(self.folder, start)

    def save(
        self,
        trainer: Trainer,
        state: dict[str, Weights],
        progress: dict[str, Any],
        rows: list[Row],
        kept: set[Path],
    ) -> None:
        """Begin to write a checkpoint and the loss plot, while training goes on."""
        known_by = {"inputs": self.inputs.model_dump(), "trunk": self.trunk_hash}
        header = Header(
            spec=stored_text(self.spec),
            class_names=list(self.dataset.class_names[: self.spec.classes]),
            encoders=encoder_hashes(self.spec),
            step=trainer.step,
            progress=progress | _choices(trainer) | known_by,
            is_kept=trainer.step in self.kept_steps,
            buffers=trainer.buffers,
        )
        path = checkpoint_path(self.folder, trainer.step)
        self._saving = self._writer.submit(self._write, path, state, header, list(rows), kept)

    def check_save(self, wait: bool) -> None:
        """Raise what went wrong in the last save, if that has ended or if asked to wait."""
        if self._saving and (wait or self._saving.done()):
            saving, self._saving = self._saving, None
            try:
                saving.result()
            except OSError as error:
                hint = "the checkpoints from before are kept; the same command resumes from them"
                raise InputError(f"cannot save: {error_message(error)}\n  hint: {hint}") from None

    def _write(
        self,
        path: Path,
        state: dict[str, Weights],
        header: Header,
        rows: list[Row],
        kept: set[Path],
    ) -> None:
        """Old checkpoints go only once this one is whole, and those in `kept` not yet."""
        step, every = step_of(path), self.spec.train.snapshot_interval
        header.snapshots = snapshots_before(self.folder, step, every)
        if every and step % every == 0:
            write_snapshot(self.folder, state, header)
        WeightsFile.write(path, state, header)
        so_far = [other for other in checkpoints(self.folder) if step_of(other) <= step]
        for old in so_far[: -self.spec.train.keep_checkpoints]:
            if old not in kept and not _is_kept(old):
                old.unlink()
        if rows:
            plot_loss(rows, self.folder / "loss.png")


def _is_kept(checkpoint: Path) -> bool:
    with suppress(Damaged):
        return WeightsFile.open(checkpoint).header.is_kept
    return False


def _choices(trainer: Trainer) -> dict[str, Any]:
    execution = trainer.execution
    kind, precision, compiled = execution.device.type, execution.precision, execution.compiled
    devices = {
        "device": kind,
        "ranks": trainer.ranks.size,
        "memory": trainer.estimate.device.memory,
    }
    return {**devices, "precision": precision, "compiled": compiled, **vars(trainer.plan)}


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())
