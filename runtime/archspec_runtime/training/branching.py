"""Beginning a run from a checkpoint of another length's run, whose steps so far are its own."""

import shutil
from contextlib import suppress
from pathlib import Path

from archspec import InputError
from archspec.files import atomic, write_rows, write_text
from archspec.graph.stored import stored_text
from archspec_runtime.store.checkpoints import checkpoint_path, checkpoint_steps
from archspec_runtime.store.snapshots import snapshot_path
from archspec_runtime.store.weights_file import WeightsFile
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.progress import say
from archspec_runtime.training.metrics import rows_up_to
from archspec_runtime.training.run import Run


def branch_point(run: Run, execution: Execution) -> tuple[Path, WeightsFile] | None:
    """The latest checkpoint that this run would have made itself, to the bit, and its run."""
    own = {
        "trunk": run.trunk_hash,
        "precision": execution.precision,
        "compiled": execution.compiled,
    }
    own["device"] = execution.device.type
    found = [
        (n, path, folder)
        for folder in run.branch_sources
        for path, n in checkpoint_steps(folder).items()
    ]
    for step, path, folder in sorted(found, reverse=True):
        with suppress(InputError, OSError):  # such as one that is damaged, or has just gone
            file = WeightsFile.open(path)
            is_alike = all(file.header.progress.get(name) == own[name] for name in own)
            if not is_alike or step > run.last_step or run.changes(file):
                continue
            if {kept for kept in run.kept_steps if 0 < kept < step} <= {
                *checkpoint_steps(folder).values()
            }:
                file.verify()
                return folder, file
    return None


def branch(run: Run, trunk: Path, file: WeightsFile) -> None:
    """Give the run all that it would hold at that step. The checkpoint, which counts, is last."""
    folder, step, spec = run.folder, file.step, stored_text(run.spec)
    write_text(folder / "spec.yaml", spec)
    write_rows(folder / "metrics.jsonl", rows_up_to(trunk, step))
    for earlier in (*file.header.snapshots, step):
        if (source := snapshot_path(trunk, earlier)).exists():
            with atomic(snapshot_path(folder, earlier)) as copy:
                try:
                    copy.hardlink_to(source)
                except OSError:  # on another disk
                    shutil.copy(source, copy)
    kept = {
        n: path for path, n in checkpoint_steps(trunk).items() if n < step and n in run.kept_steps
    }
    for each in (*map(WeightsFile.open, kept.values()), file):
        state = {name: each.read(name) for name in each.header.sets}
        own = {"spec": spec, "is_kept": each.step in run.kept_steps}
        path = checkpoint_path(folder, each.step)
        WeightsFile.write(path, state, each.header.model_copy(update=own))
    say(f"{folder} branches from step {step:,} of {trunk}.")
