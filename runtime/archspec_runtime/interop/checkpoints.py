"""The checkpoints in a run folder."""

import re
from pathlib import Path

from archspec_runtime.interop.weights_file import Damaged, WeightsFile
from archspec_runtime.progress import say

LOCK = ".lock"  # which a trainer holds


def checkpoint_path(run: Path, step: int) -> Path:
    return run / "checkpoints" / f"step-{step:08d}.safetensors"


def checkpoints(run: Path) -> list[Path]:
    """Oldest first. Files that users have renamed are theirs, and are left alone."""
    paths = (run / "checkpoints").glob("*.safetensors")
    return sorted(path for path in paths if re.fullmatch(r"step-\d{8,}", path.stem))


def is_run(folder: Path) -> bool:
    return (folder / LOCK).exists() or bool(checkpoints(folder))


def newest_checkpoint(run: Path) -> WeightsFile | None:
    """The newest one that can be read. If there are some and none can, that is an error."""
    paths = checkpoints(run)
    for path in reversed(paths):
        try:
            return WeightsFile.open(path)
        except Damaged as error:
            if path == paths[0]:
                raise
            say(f"{error}\nUsing the checkpoint before it.")
    return None
