"""A task: one training run with its branches, and the score of each row that shares it."""

import math
import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path

import torch

from archspec import InputError
from archspec.graph.canonical import digest
from archspec.spec.diagnostics import error_message
from archspec_runtime.data.spec_data import training_data
from archspec_runtime.scoring.display import NAMES, summary_line
from archspec_runtime.scoring.model_scores import ModelScores
from archspec_runtime.store.checkpoints import checkpoint_steps, has_checkpoint
from archspec_runtime.store.ema import scored_ema
from archspec_runtime.store.identity import run_identity
from archspec_runtime.store.model_file import load_model
from archspec_runtime.store.weight_sets import weight_sets
from archspec_runtime.store.weights_file import Damaged, WeightsFile
from archspec_runtime.studies.entries import Entry, validation_set_hash
from archspec_runtime.studies.plan import Trial, by_task
from archspec_runtime.studies.result_store import ResultStore
from archspec_runtime.studies.val_loss import comparable_val_loss
from archspec_runtime.system.progress import say
from archspec_runtime.system.ranks import Ranks, process_group
from archspec_runtime.system.stopping import Stopped
from archspec_runtime.training.evaluation import write_grid
from archspec_runtime.training.run import Run
from archspec_runtime.training.run_lookup import candidate_runs, in_folder, matching_runs, steps_of
from archspec_runtime.training.setup import run_training
from archspec_runtime.training.validation import Validation


def unfinished(every: list[Trial], result_store: ResultStore) -> dict[str, list[Trial]]:
    """The tasks of a round that have work left. It changes nothing."""
    entries = {trial: result_store.read(trial) for trial in every}
    for trial, entry in entries.items():
        if entry.stale:
            say(f"{trial.row.name}, seed {trial.seed} is stale: {entry.stale}.")
    # Results of release 0.1.0 are validated again only once others stand beside them.
    val_set_hashes = {
        e.yardstick for e in entries.values() if e.val_loss is not None or not e.is_done
    }

    def has_work(entry: Entry) -> bool:
        return not entry.is_done or (
            len(val_set_hashes) > 1 and _can_validate_again(entry, result_store)
        )

    left = {k: own for k, own in by_task(every).items() if any(has_work(entries[t]) for t in own)}
    trained = {trial.row: result_store.as_trained(trial) for trial in every}
    for trial in (trial for trial, entry in entries.items() if not entry.is_done):
        trial.row.check_budget(trained)
    specs = [trials[0].row.spec for trials in left.values()]
    if len(sources := {(spec.train.data, spec.data): spec for spec in specs}) == 1:
        [spec] = sources.values()
        if not result_store.sources.data(spec.train.data, spec.data):
            training_data(spec)  # for its error, or every run would fail alike
    return left


def _can_validate_again(entry: Entry, result_store: ResultStore) -> bool:
    """Release 0.1.0 measured each row's validation loss by a yardstick of its own."""
    is_former = entry.is_released and entry.val_loss is not None
    return is_former and entry.steps in checkpoint_steps(result_store.runs / entry.run).values()


def run_task(trials: list[Trial], result_store: ResultStore, device: str, study: str) -> None:
    """A trial that fails is written down, and the others go on. Then its error is raised."""
    errors = []
    with process_group(device) as ranks:
        for trial in trials:
            try:
                if ranks.first(partial(_has_work, trial, result_store)):
                    _run_trial(trial, trials, result_store, ranks, study)
            except Stopped:
                raise
            except Exception as error:
                if ranks.reports(error):
                    result_store.fail(trial, error_message(error) or repr(error))
                if not ranks.is_shared(error):
                    raise  # the other ranks do not know of it
                errors.append(error)
    if errors:
        raise errors[0]


def _has_work(trial: Trial, result_store: ResultStore) -> bool:
    return not (entry := result_store.read(trial)).is_done or _can_validate_again(
        entry, result_store
    )


def _run_trial(
    trial: Trial, task: list[Trial], result_store: ResultStore, ranks: Ranks, study: str
) -> None:
    spec = trial.spec
    dataset = ranks.each(
        lambda: result_store.sources.data(spec.train.data, spec.data) or training_data(spec)
    )
    runs = ranks.each(lambda: candidate_runs(spec, dataset))
    steps = ranks.each(lambda: trial.last_step(runs[0].schedule.steps))
    name = f"row-{digest(run_identity(runs[0].spec, runs[0].inputs))[:12]}"
    with ranks.holding(result_store.run_lock(name)):
        result_store.refresh()  # another job may have had its turn meanwhile
        if not ranks.first(partial(_has_work, trial, result_store)):
            return
        others = ranks.first(
            lambda: sorted(set(result_store.runs.glob("row-*")) - result_store.outdated_runs(trial))
        )
        folder = ranks.first(lambda: _folder(result_store.runs / name, others, runs, steps))
        alike = [other for other in task if other.row.training == trial.row.training]
        run = replace(
            in_folder(folder, runs),
            branch_sources=others,
            until=steps if trial.pause else None,
            wanted_steps=[other.row.spec.own_guide_step for other in task],
            study=study,
            title=f"{alike[0].row.name}, seed {trial.seed}",
        )
        entry = ranks.first(lambda: result_store.new_entry(trial))
        entry.run, entry.steps, entry.classes = folder.name, steps, run.spec.classes
        ranks.first(lambda: result_store.write(trial, entry))
        scores = ModelScores(run.spec, ranks, folder, run.dataset.class_names)
        scores.check(with_statistics=trial.is_scored)
        if not ranks.first(lambda: _checkpoint_at(folder, steps)):
            run_training(run, ranks, time.monotonic())
        file = ranks.first(lambda: _checkpoint_at(folder, steps))
        assert file
        entry.score = scores.score_configured_ema(file) if trial.is_scored else None
        grid = ranks.first(lambda: result_store.new_samples(trial))
        entry = ranks.first(lambda: _measured(entry, run, file, grid, ranks.device))
        say(f"{trial.row.name}, seed {trial.seed}, step {steps:,}: {_summary(entry)}")
        ranks.first(lambda: result_store.write(trial, entry))
        ranks.first(lambda: _track(run, entry, f"/{trial.row.name}" * (len(alike) > 1)))


def _measured(entry: Entry, run: Run, file: WeightsFile, grid: Path, device: torch.device) -> Entry:
    """With its validation loss. Before the rate has fallen, the EMA says more of what will be."""
    spec, recipe = run.spec, run.spec.sample
    model = load_model(file.path, weight_sets(file, scored_ema(spec.score))[0])
    if search := (entry.score or {}).get("search"):
        recipe = recipe.model_copy(update={search["field"]: search["best"]})
    if not entry.score:  # its guide's step may be yet to come
        recipe = recipe.model_copy(update={"autoguidance": 1})
    write_grid(model, recipe, run.dataset, grid, device)
    if not spec.train.val_every:
        return entry
    judged = model if entry.pause else load_model(file.path, "raw")
    if not math.isfinite(loss := comparable_val_loss(judged, spec, run.dataset, device)):
        raise InputError("the validation loss is not finite; the weights may have diverged")
    return entry.model_copy(
        update={
            "val_loss": loss,
            "yardstick": validation_set_hash(spec, entry.inputs),
            "is_held_out": Validation(spec, run.dataset).is_held_out,
        }
    )


def _summary(entry: Entry) -> str:
    return summary_line(entry.score) if entry.score else f"validation loss {entry.val_loss:.4f}"


def _track(run: Run, entry: Entry, suffix: str) -> None:
    """Not into a run that has gone further, whose curves are another row's."""
    if entry.score and entry.steps == max(checkpoint_steps(run.folder).values()):
        scores = {name + suffix: entry.score[name] for name in NAMES if name in entry.score}
        with closing(run.trackers(entry.steps)) as trackers:
            trackers.write({"step": entry.steps, **scores})


def _folder(named: Path, others: list[Path], runs: list[Run], steps: int) -> Path:
    """One that holds this run's last step, or is on its way there; or else a new one."""
    for run, newest in matching_runs(dict.fromkeys([named, *others]), runs):
        is_as_long = steps_of(newest.spec(), run.dataset) == run.schedule.steps
        if (is_as_long and newest.step < steps) or steps in checkpoint_steps(run.folder).values():
            return run.folder
    names = chain([named], (named.with_name(f"{named.name}-{number}") for number in count(2)))
    return next(
        path for path in names if not has_checkpoint(path) and not (path / "loss.png").exists()
    )


def _checkpoint_at(folder: Path, step: int) -> WeightsFile | None:
    for path in [path for path, own in checkpoint_steps(folder).items() if own == step]:
        with suppress(Damaged):  # training says so, and goes on from the one before
            (file := WeightsFile.open(path)).verify()
            return file
    return None
