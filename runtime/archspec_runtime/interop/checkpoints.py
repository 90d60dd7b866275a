"""The checkpoints in a run folder."""

import re
from contextlib import suppress
from pathlib import Path

from archspec import InputError, load
from archspec.graph.stored import training_identity
from archspec_runtime.interop.weights_file import Damaged, WeightsFile
from archspec_runtime.progress import say

LOCK = ".lock"  # which a trainer holds


def checkpoint_path(run: Path, step: int) -> Path:
    return run / "checkpoints" / f"step-{step:08d}.safetensors"


def checkpoints(run: Path) -> list[Path]:
    """Those that still have the names that the run gave them, oldest first."""
    paths = (run / "checkpoints").glob("*.safetensors")
    return sorted((path for path in paths if re.fullmatch(r"step-\d{8,}", path.stem)), key=step_of)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.stem.removeprefix("step-"))


def is_run(folder: Path) -> bool:
    return (folder / LOCK).exists() or has_checkpoint(folder)


def has_checkpoint(run: Path) -> bool:
    return bool(_newest_first(run))


def newest_checkpoint(run: Path, verified: bool = True) -> WeightsFile | None:
    """The newest one that can be read. If there are some and none can, that is an error."""
    paths = _newest_first(run)
    for path in paths:
        try:
            file = WeightsFile.open(path)
            if verified:
                file.verify()
            return file
        except Damaged as error:
            if path == paths[-1]:
                raise
            say(f"{error}\nUsing the checkpoint before it.")
    return None


def _newest_first(run: Path) -> list[Path]:
    """With those that a user has renamed or moved within the run, to keep them."""
    steps = {path: step_of(path) for path in checkpoints(run)}
    if (run / "spec.yaml").is_file():
        others = {*run.glob("checkpoints/[!.]*"), *run.glob("**/[!.]*.safetensors")} - steps.keys()
        for path in sorted(others):
            with suppress(InputError, OSError):
                if (file := WeightsFile.open(path)).header.progress and _belongs(file, run):
                    steps[path] = file.step
    return sorted(steps, key=lambda path: -steps[path])


def _belongs(file: WeightsFile, run: Path) -> bool:
    """Another run's checkpoint may lie here too, such as the one that this run started from."""
    theirs, ours = file.spec(), load(run / "spec.yaml")
    return training_identity(theirs) == training_identity(ours)
