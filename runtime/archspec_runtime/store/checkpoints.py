"""The checkpoints in a run folder."""

import re
from contextlib import suppress
from pathlib import Path

from archspec import InputError, load
from archspec_runtime.store.identity import ContentHashes, run_changes
from archspec_runtime.store.record import last_start
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.store.weights_file import Damaged, WeightsFile
from archspec_runtime.system.progress import say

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
    return bool(checkpoints(run) or checkpoint_steps(run))


def newest_checkpoint(run: Path, verified: bool = True) -> WeightsFile | None:
    """The newest one that can be read. If there are some and none can, that is an error."""
    steps = checkpoint_steps(run)
    paths = sorted(steps, key=lambda path: -steps[path])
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


def checkpoint_steps(run: Path) -> dict[Path, int]:
    """Each checkpoint's step, also of those that a user has renamed or moved within the run."""
    steps = {path: step_of(path) for path in checkpoints(run)}
    if (run / "spec.yaml").is_file():
        patterns = "checkpoints/[!.]*", "[!.]*.safetensors", "[!.]*/[!.]*.safetensors"
        for path in sorted({*run.glob(pattern) for pattern in patterns} - steps.keys()):
            with suppress(InputError, OSError):
                if (file := WeightsFile.open(path)).header.progress and _belongs(file, run):
                    steps[path] = file.step
    return steps


def _belongs(file: WeightsFile, run: Path) -> bool:
    """Another run's checkpoint may lie here too, such as the one that this run started from."""
    ours, inputs = load(run / "spec.yaml"), ContentHashes.stored(last_start(run))
    theirs = ContentHashes.stored(file.header.progress)
    is_within = not inputs.count or file.step <= Schedule.of(ours.train, inputs.count).steps
    return is_within and not run_changes(file.spec(), theirs, ours, inputs, file.step)
