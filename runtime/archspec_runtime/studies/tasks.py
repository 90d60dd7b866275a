"""A task: one training run, and the score of each row that shares it."""

from functools import cache

from archspec import InputError, Spec
from archspec.api import load_with
from archspec.graph.stored import digest
from archspec.spec.diagnostics import explained
from archspec.spec.overrides import Override
from archspec_runtime.data.sources import open_data
from archspec_runtime.interop.model_file import open_model, weight_sets
from archspec_runtime.ranks import Ranks, joined
from archspec_runtime.scoring.reference import Reference
from archspec_runtime.scoring.sweep import ModelScores
from archspec_runtime.studies.ledger import Entry, Ledger
from archspec_runtime.studies.plan import Plan, Trial
from archspec_runtime.training.run import run_identity
from archspec_runtime.training.schedule import Schedule
from archspec_runtime.training.setup import train, with_data


def unfinished(plan: Plan, ledger: Ledger) -> dict[str, list[Trial]]:
    """A result counts only while its run is there, and its data and reference are unchanged."""
    inputs = cache(_inputs)

    def is_done(trial: Trial) -> bool:
        entry = ledger.read(trial)
        if not entry.score or not (ledger.runs / entry.run).is_dir():
            return False
        return entry.inputs == inputs(*_sources(trial.row.spec))

    return {key: trials for key, trials in plan.tasks().items() if not all(map(is_done, trials))}


def run_task(trials: list[Trial], ledger: Ledger, device: str) -> None:
    """A trial that fails is written down, and the others go on. Then its error is raised."""
    errors = []
    with joined(device) as ranks:
        for trial in trials:
            try:
                _run_trial(trial, ledger, ranks, device)
            except (InputError, OSError) as error:
                if ranks.is_first:
                    ledger.fail(trial, explained(error))
                errors.append(error)
    if errors:
        raise errors[0]


def _run_trial(trial: Trial, ledger: Ledger, ranks: Ranks, device: str) -> None:
    ranks.first(lambda: ledger.write(trial, Entry()))
    seeded = load_with(trial.row.spec, [Override.of("train.seed", trial.seed)])
    spec, dataset = ranks.each(lambda: with_data(seeded))
    steps = ranks.each(lambda: Schedule.of(spec.train, len(dataset)).steps)
    # By content alone, so that other studies find it. A longer run is another run.
    folder = ledger.runs / f"row-{digest(run_identity(spec, dataset), steps)[:12]}"
    entry = Entry(
        run=folder.name,
        steps=steps,
        classes=spec.classes,
        inputs=ranks.first(lambda: _inputs(*_sources(spec))),
    )
    ranks.first(lambda: ledger.write(trial, entry))
    scores = ModelScores(spec, ranks, folder)  # before training, since it may fail
    train(spec, folder, device)
    file = ranks.first(lambda: open_model(folder))
    entry.score = scores.of(file, weight_sets(file, [])[0])
    ranks.first(lambda: ledger.write(trial, entry))


def _sources(spec: Spec) -> tuple[str, str]:
    return str(spec.train.data), str(spec.score.reference or spec.train.data)


def _inputs(data: str, reference: str) -> str:
    return digest(open_data(data).fingerprint, Reference.open(reference, None).identity)
