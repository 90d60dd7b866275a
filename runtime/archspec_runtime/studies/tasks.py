"""A task: one training run, and the score of each row that shares it."""

import time
from contextlib import suppress
from functools import partial
from itertools import chain, count
from pathlib import Path

from archspec.graph.stored import digest
from archspec.spec.diagnostics import explained
from archspec_runtime.data.of_spec import training_data
from archspec_runtime.scoring.display import summary_line
from archspec_runtime.scoring.model_scores import ModelScores
from archspec_runtime.store.checkpoints import by_step, has_checkpoint
from archspec_runtime.store.identity import run_identity
from archspec_runtime.store.model_file import load_model, weight_sets
from archspec_runtime.store.weights_file import Damaged, WeightsFile
from archspec_runtime.studies.entries import Entry, yardstick_of
from archspec_runtime.studies.ledger import Ledger
from archspec_runtime.studies.plan import Plan, Trial
from archspec_runtime.system.progress import say
from archspec_runtime.system.ranks import Ranks, joined
from archspec_runtime.system.stopping import Stopped
from archspec_runtime.training.evaluation import write_grid
from archspec_runtime.training.finding import held_in, in_folder, readings, steps_of
from archspec_runtime.training.run import Run
from archspec_runtime.training.setup import carry_out
from archspec_runtime.training.validation import common_loss


def unfinished(plan: Plan, ledger: Ledger) -> dict[str, list[Trial]]:
    """The tasks with work left. It changes nothing."""
    entries = {key: list(map(ledger.read, trials)) for key, trials in plan.tasks().items()}
    every = [*own for own in entries.values()]
    for trial, entry in zip([*own for own in plan.tasks().values()], every, strict=True):
        if entry.stale:
            say(f"{trial.row.name}, seed {trial.seed} is stale: {entry.stale}.")
    is_mixed = len({e.yardstick for e in every if e.val_loss is not None or not e.score}) > 1
    left = {
        key: trials
        for key, trials in plan.tasks().items()
        if any(not e.score or (is_mixed and _can_validate_again(e, ledger)) for e in entries[key])
    }
    specs = [trials[0].row.spec for trials in left.values()]
    if len(sources := {(spec.train.data, spec.data): spec for spec in specs}) == 1:
        [spec] = sources.values()
        if not ledger.sources.data(spec.train.data, spec.data):
            training_data(spec)  # for its error, or every run would fail alike
    return left


def _can_validate_again(entry: Entry, ledger: Ledger) -> bool:
    """Release 0.1.0 measured each row's validation loss by a yardstick of its own."""
    is_former = entry.is_released and entry.val_loss is not None
    return is_former and entry.steps in by_step(ledger.runs / entry.run).values()


def run_task(trials: list[Trial], ledger: Ledger, device: str) -> None:
    """A trial that fails is written down, and the others go on. Then its error is raised."""
    errors = []
    with joined(device) as ranks:
        for trial in trials:
            try:
                if ranks.first(partial(_has_work, trial, ledger)):
                    _run_trial(trial, ledger, ranks)
            except Stopped:
                raise
            except Exception as error:
                if ranks.reports(error):
                    ledger.fail(trial, explained(error) or repr(error))
                if not ranks.is_shared(error):
                    raise  # the other ranks do not know of it
                errors.append(error)
    if errors:
        raise errors[0]


def _has_work(trial: Trial, ledger: Ledger) -> bool:
    return not (entry := ledger.read(trial)).score or _can_validate_again(entry, ledger)


def _run_trial(trial: Trial, ledger: Ledger, ranks: Ranks) -> None:
    spec = trial.spec
    dataset = ranks.each(
        lambda: ledger.sources.data(spec.train.data, spec.data) or training_data(spec)
    )
    runs, steps = ranks.each(lambda: (readings(spec, dataset), steps_of(spec, dataset)))
    name = f"row-{digest(run_identity(runs[0].spec, runs[0].inputs))[:12]}"
    with ranks.holding(ledger.turn_at(name)):
        folder = ranks.first(
            lambda: _folder(ledger.runs / name, runs, steps, ledger.outdated_runs(trial))
        )
        run, entry = in_folder(folder, runs), ranks.first(lambda: ledger.begun(trial))
        entry.run, entry.steps, entry.classes = folder.name, steps, run.spec.classes
        ranks.first(lambda: ledger.write(trial, entry))
        scores = ModelScores(run.spec, ranks, folder, run.dataset.class_names)
        scores.check(with_statistics=True)
        if not ranks.first(lambda: _checkpoint_at(folder, steps)):
            carry_out(run, ranks, time.monotonic())
        file = ranks.first(lambda: _checkpoint_at(folder, steps))
        assert file
        entry.score = scores.of(file, weight_sets(file, [])[0])
        say(f"{trial.row.name}, seed {trial.seed}: {summary_line(entry.score)}")
        if spec.train.val_every:
            loss = partial(common_loss, spec=run.spec, training=run.dataset, device=ranks.device)
            entry.val_loss = ranks.first(lambda: loss(load_model(file.path, "raw")))
            entry.yardstick = yardstick_of(spec, entry.inputs)
        grid = ranks.first(lambda: ledger.new_samples(trial))
        draw = partial(write_grid, recipe=spec.sample, data=run.dataset, device=ranks.device)
        ranks.first(lambda: draw(load_model(file.path), path=grid))
        ranks.first(lambda: ledger.write(trial, entry))


def _folder(named: Path, runs: list[Run], steps: int, outdated: set[Path]) -> Path:
    """One that holds this run's last step, or is on its way there; or else a new one."""
    others = sorted(set(named.parent.glob("row-*")) - outdated)
    for run, newest in held_in(dict.fromkeys([named, *others]), runs):
        is_under_way = newest.step < steps == steps_of(newest.spec(), run.dataset)
        if is_under_way or steps in by_step(run.folder).values():
            return run.folder
    names = chain([named], (named.with_name(f"{named.name}-{number}") for number in count(2)))
    return next(
        path for path in names if not has_checkpoint(path) and not (path / "loss.png").exists()
    )


def _checkpoint_at(folder: Path, step: int) -> WeightsFile | None:
    for path in [path for path, own in by_step(folder).items() if own == step]:
        with suppress(Damaged):  # training says so, and goes on from the one before
            (file := WeightsFile.open(path)).verify()
            return file
    return None
