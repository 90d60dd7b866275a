"""A task: one training run, and the score of each row that shares it."""

import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from archspec import InputError, Spec
from archspec.api import load_with
from archspec.graph.stored import digest
from archspec.spec.diagnostics import explained
from archspec.spec.overrides import Override
from archspec.spec.recipe import Train
from archspec_runtime.data.hashes import files_hash
from archspec_runtime.data.sources import open_data
from archspec_runtime.interop.checkpoints import newest_checkpoint
from archspec_runtime.interop.model_file import load_model, open_model, weight_sets
from archspec_runtime.progress import say
from archspec_runtime.ranks import Ranks, joined
from archspec_runtime.scoring.display import summary_line
from archspec_runtime.scoring.model_scores import ModelScores
from archspec_runtime.scoring.reference import Reference
from archspec_runtime.stopping import Stopped
from archspec_runtime.studies.ledger import Entry, Ledger
from archspec_runtime.studies.plan import VALIDATION, Plan, Trial
from archspec_runtime.training.evaluation import write_grid
from archspec_runtime.training.inputs import with_data
from archspec_runtime.training.run import Run, run_identity
from archspec_runtime.training.schedule import Schedule
from archspec_runtime.training.setup import carry_out


def unfinished(plan: Plan, ledger: Ledger) -> dict[str, list[Trial]]:
    """A result is dropped once its run is gone, or once a file that it came from has changed."""
    for trial in (trial for trials in plan.tasks().values() for trial in trials):
        entry = ledger.read(trial)
        with suppress(InputError, OSError):  # what cannot be read now is not known to differ
            is_there = (ledger.runs / entry.run).is_dir()
            if entry.score and not (is_there and entry.inputs == _inputs(trial.row.spec)):
                say(f"{trial.row.name}, seed {trial.seed}: its run or its inputs have changed.")
                ledger.write(trial, Entry())
    _content.cache_clear()
    tasks = plan.tasks().items()
    left = {key: trials for key, trials in tasks if not all(ledger.read(t).score for t in trials)}
    if len(sources := {str(trials[0].row.spec.train.data) for trials in left.values()}) == 1:
        open_data(*sources)  # or every run would fail alike
    return left


def run_task(trials: list[Trial], ledger: Ledger, device: str) -> None:
    """A trial that fails is written down, and the others go on. Then its error is raised."""
    errors = []
    with joined(device) as ranks:
        for trial in trials:
            try:
                if not ranks.first(partial(ledger.read, trial)).score:
                    _run_trial(trial, ledger, ranks)
            except Stopped:
                raise
            except Exception as error:
                if ranks.is_first:
                    ledger.fail(trial, explained(error) or repr(error))
                if ranks.size > 1 and not isinstance(error, InputError):
                    raise  # the other ranks do not know of it
                errors.append(error)
    if errors:
        raise errors[0]


def _run_trial(trial: Trial, ledger: Ledger, ranks: Ranks) -> None:
    seeded = load_with(trial.row.spec, [Override.of("train.seed", trial.seed)])
    spec, dataset = ranks.each(lambda: with_data(seeded))
    steps = ranks.each(lambda: Schedule.of(spec.train, len(dataset)).steps)
    # By content alone, so that other studies find it. A longer run is another run.
    validation = spec.train.model_dump(include=VALIDATION, exclude_defaults=True).items()
    weights = ranks.first(lambda: _weights(spec.train))
    name = f"row-{digest(run_identity(spec, dataset), steps, *validation, *weights)[:12]}"
    folder, inputs = ledger.runs / name, ranks.first(lambda: _inputs(spec))
    entry = Entry(run=name, steps=steps, classes=spec.classes, inputs=inputs)
    with ranks.holding(ledger.turn_at(name)):
        ranks.first(lambda: ledger.write(trial, entry))
        scores = ModelScores(spec, ranks, folder)
        scores.check(with_statistics=True)
        newest = ranks.first(lambda: newest_checkpoint(folder))
        if not newest or newest.step < steps:
            carry_out(Run(folder, spec, dataset), ranks, time.monotonic())
        file = ranks.first(lambda: open_model(folder))
        entry.score = scores.of(file, weight_sets(file, [])[0])
        say(f"{trial.row.name}, seed {trial.seed}: {summary_line(entry.score)}")
        grid = ledger.samples(trial)
        ranks.first(lambda: write_grid(load_model(file.path), spec.sample, grid, ranks.device))
        ranks.first(lambda: ledger.write(trial, entry))


def _inputs(spec: Spec) -> str:
    data, score = str(spec.train.data), spec.score
    networks = [_file(name) for name in (score.inception_weights, score.dinov2_weights) if name]
    return digest(_content(data, score.reference or data), _weights(spec.train), networks)


@cache
def _content(data: str, reference: str) -> tuple[str, str]:
    return open_data(data).fingerprint, Reference.open(reference, None).identity


def _weights(recipe: Train) -> list[str]:
    """The content of the files that training takes weights from."""
    teachers = [getattr(loss, "weights_file", None) for loss in recipe.losses.values()]
    start = recipe.init and str(open_model(Path(recipe.init).expanduser()).path)
    return [_file(name) for name in (start, *teachers) if name]


def _file(name: str) -> str:
    return files_hash([Path(name).expanduser()])
