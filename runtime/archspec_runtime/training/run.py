"""A run folder: what identifies a run, and what it holds."""

import fcntl
import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from archspec import InputError, Spec
from archspec.files import file_stem, write_text
from archspec.graph.compare import differences
from archspec.graph.stored import architecture, digest, stored_text
from archspec.spec.recipe import HARMLESS
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.execution import Execution
from archspec_runtime.interop.checkpoints import checkpoint_path, checkpoints
from archspec_runtime.interop.weights_file import Header, WeightsFile
from archspec_runtime.training.trainer import Trainer

_LOCK = ".lock"


def default_folder(spec: Spec, dataset: Dataset) -> Path:
    """`runs/NAME-HASH`, where the hash covers all that a step computes from."""
    recipe = spec.train.model_dump(exclude=HARMLESS, exclude_defaults=True)
    content = digest(architecture(spec.graph), recipe, dataset.fingerprint)
    return Path("runs", f"{file_stem(spec.name)}-{content[:8]}")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Hold `folder`, which is new, empty or a run's, against other trainers."""
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not _is_run(folder)):
        raise InputError(f"{folder} exists and is not a run\n  hint: choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("w") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            message = f"another process is training in {folder}"
            raise InputError(f"{message}\n  hint: wait for it, or choose another --out") from None
        yield


def _is_run(folder: Path) -> bool:
    return (folder / _LOCK).exists() or bool(checkpoints(folder))


@dataclass(frozen=True)
class Run:
    folder: Path
    spec: Spec
    dataset: Dataset

    def check_resumes(self, checkpoint: WeightsFile) -> None:
        """Refuse to carry on a run that was started as a different experiment."""
        old, new = checkpoint.spec(), self.spec
        settings = [{"train": spec.train.model_dump(exclude=HARMLESS)} for spec in (old, new)]
        changes = _changes(settings[0], settings[1])
        if (before := architecture(old.graph)) != (after := architecture(new.graph)):
            node = min(set(before) ^ set(after), key=[*before, *after].index).partition(" ")[0]
            changes += _changes(old.graph.params, new.graph.params) or [f"the model, at {node}"]
        if checkpoint.header.progress["data"] != self.dataset.fingerprint:
            changes.append(f"the images: those in {new.train.data} are not those it was trained on")
        if changes:
            lines = [f"cannot resume {self.folder}, since this differs from that run:", *changes]
            raise InputError("\n  ".join([*lines, "hint: choose another --out to start a new run"]))

    def describe(self, execution: Execution, step: int) -> None:
        """Write the spec, and add this start to the record of versions, hardware and kernels."""
        write_text(self.folder / "spec.yaml", stored_text(self.spec))
        path = self.folder / "record.json"
        starts = json.loads(path.read_text()) if path.exists() else []
        device, is_cuda = execution.device, execution.device.type == "cuda"
        packages = ("archspec-diffusion", "torch", "numpy", "pillow")
        starts.append(
            {
                "from_step": step,
                "versions": {
                    "python": platform.python_version(),
                    **{p: version(p) for p in packages},
                },
                "system": platform.platform(),
                "device": str(device),
                "hardware": torch.cuda.get_device_name(device) if is_cuda else _processor(),
                "threads": torch.get_num_threads(),
                "precision": execution.precision,
                "compiled": execution.compiled,
                "kernels": {
                    "optimizer": "fused AdamW",
                    "cpu": torch.backends.cpu.get_cpu_capability(),
                },
                "data": {"images": len(self.dataset), "fingerprint": self.dataset.fingerprint},
            }
        )
        write_text(path, json.dumps(starts, indent=2) + "\n")

    def save(self, trainer: Trainer, progress: dict[str, Any]) -> None:
        """Write a checkpoint. Old ones go only once it is whole."""
        execution = trainer.execution
        choices = {"device": execution.device.type, "precision": execution.precision}
        header = Header(
            spec=stored_text(self.spec),
            class_names=list(self.dataset.class_names[: self.spec.classes]),
            step=trainer.step,
            progress={
                **progress,
                **choices,
                "compiled": execution.compiled,
                "data": self.dataset.fingerprint,
            },
        )
        path = checkpoint_path(self.folder, trainer.step)
        WeightsFile.write(path, trainer.state(), header)
        for old in [p for p in checkpoints(self.folder) if p <= path][
            : -self.spec.train.keep_checkpoints
        ]:
            old.unlink()


def _processor() -> str:
    return str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine())


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [f"{name}: {was} then, {now} now" for name, (was, now) in differences(old, new).items()]
