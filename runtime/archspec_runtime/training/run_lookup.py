"""Which folder a run goes on in. A run is found by what it holds, and never by its name."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from archspec import InputError, Spec
from archspec.graph.canonical import digest
from archspec.outputs import file_stem
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.data.spec_data import with_data
from archspec_runtime.store.checkpoints import newest_checkpoint
from archspec_runtime.store.identity import PLUGIN, ContentHashes, run_identity, without_length
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.store.weights_file import WeightsFile
from archspec_runtime.system.progress import say
from archspec_runtime.training.run import Run


def candidate_runs(spec: Spec, dataset: Dataset, is_stored: bool = False) -> list[Run]:
    """The run, as yet without a folder. A stored one may also have its labels by number."""
    runs = []
    for data in dict.fromkeys([dataset, dataset.by_number]):
        fitted, data = with_data(spec, data, keeps_classes=is_stored)
        inputs = ContentHashes.of(fitted, data)
        runs.append(Run(Path(), fitted, data, inputs))
    return runs


def matching_runs(folders: Iterable[Path], runs: list[Run]) -> Iterator[tuple[Run, WeightsFile]]:
    """Each of these folders that holds a part of the run, with its newest checkpoint."""
    for folder in folders:
        with suppress(InputError, OSError):  # such as a run whose plugin is not loaded
            if file := newest_checkpoint(folder, verified=False):
                here = (replace(run, folder=folder) for run in runs)
                yield from [(run, file) for run in here if not run.changes(file)][:1]


def in_folder(folder: Path, runs: list[Run]) -> Run:
    found = matching_runs([folder], runs) if len(runs) > 1 else ()
    return next((run for run, _ in found), replace(runs[0], folder=folder))


def in_default_folder(runs: list[Run]) -> Run:
    """A new one is `runs/NAME-HASH`. Where rates follow from the length, a second has it added."""
    new, stem = runs[0], file_stem(runs[0].spec.name)
    # Not by a plugin's code, so that an edit of it is refused and does not quietly start again.
    hashes = {
        name: value for name, value in new.inputs.hashes.items() if not name.startswith(PLUGIN)
    }
    identity = without_length(run_identity(new.spec, new.inputs)) | {"inputs": hashes}
    plain = Path("runs", f"{stem}-{digest(identity)[:8]}")
    longer = plain.with_name(f"{plain.name}-{steps_of(new.spec, new.dataset)}")
    others = sorted(Path("runs").glob(f"{stem}-{'[0-9a-f]' * 8}*"))
    for run, _ in matching_runs(dict.fromkeys([longer, plain, *others]), runs):
        return run
    file = newest_checkpoint(plain, verified=False)
    if file and steps_of(file.spec(), new.dataset) != steps_of(new.spec, new.dataset):
        return replace(new, folder=longer)
    if others and not file:
        _say_why_not(replace(new, folder=max(others, key=lambda path: path.stat().st_mtime)))
    return replace(new, folder=plain)


def steps_of(spec: Spec, dataset: Dataset) -> int:
    return Schedule.of(spec.train, len(dataset)).steps


def _say_why_not(run: Run) -> None:
    with suppress(InputError, OSError):
        if file := newest_checkpoint(run.folder, verified=False):
            say(f"This is a new run. It differs from {run.folder} in {run.changes(file)[0]}")
