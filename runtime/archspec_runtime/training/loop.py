"""The training loop."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from archspec import InputError
from archspec.api import SpecLike, load
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.pictures import MODES
from archspec_runtime.execution import pick_device
from archspec_runtime.interop.checkpoints import newest_checkpoint
from archspec_runtime.interop.model_file import with_weights
from archspec_runtime.progress import progress, say
from archspec_runtime.sampling.labels import even_labels
from archspec_runtime.sampling.sampler import Sampler, sample_recipe
from archspec_runtime.sampling.writers import write_samples
from archspec_runtime.training.metrics import Diverged, Metrics, plot_loss
from archspec_runtime.training.objective import Objective
from archspec_runtime.training.run import Run, claimed, default_folder
from archspec_runtime.training.schedule import Schedule
from archspec_runtime.training.setup import execution_for, with_data
from archspec_runtime.training.trainer import Trainer


class Stopped(Exception):
    """The run was asked to stop, and has saved a checkpoint to carry on from."""


def train(
    spec: SpecLike,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    **overrides: Any,
) -> Path:
    """Train in the run folder `out`, or carry on there. Keywords as for `archspec.load`."""
    chosen = pick_device(device)
    spec, dataset = with_data(load(spec, **overrides))
    schedule = Schedule.of(spec.train, len(dataset))
    run = Run(Path(out) if out else default_folder(spec, dataset), spec, dataset)
    objective = Objective(spec, chosen)
    with claimed(run.folder):
        if checkpoint := newest_checkpoint(run.folder):
            run.check_resumes(checkpoint)
        step = (checkpoint and checkpoint.header.step) or 0
        if step >= schedule.steps:
            say(f"{run.folder} has already reached step {step}; raise --steps to train on.")
            return run.folder
        trainer = Trainer(
            spec, schedule, execution_for(spec, schedule, chosen, checkpoint), objective
        )
        if checkpoint:
            trainer.restore({name: checkpoint.read(name) for name in checkpoint.header.sets}, step)
        _announce(run, trainer)
        run.describe(trainer.execution, step)
        resumed = checkpoint.header.progress if checkpoint else {}
        _loop(run, trainer, Metrics(run.folder / "metrics.jsonl", step, resumed))
    return run.folder


def _loop(run: Run, trainer: Trainer, metrics: Metrics) -> None:
    recipe, steps, status = trainer.recipe, trainer.schedule.steps, ""
    batches = Examples(run.dataset, run.spec).batches(trainer.spans(), trainer.execution.device)

    def is_due(every: int) -> bool:
        return trainer.step == steps or (every > 0 and trainer.step % every == 0)

    with _stop_requests() as stop, progress("training", steps, trainer.step) as update:
        while trainer.step < steps:
            with _saving_on_bad_input(run, trainer, metrics):
                metrics.add(trainer.advance(batches))
                if is_due(recipe.log_every):
                    row = metrics.write(
                        trainer.step, recipe.batch_size, lr=trainer.schedule.lr(trainer.step)
                    )
                    status = f"loss {row['loss']:.4f}  {row['images_per_second']:,.0f} images/s"
                update(trainer.step, status)
                is_stopping = stop.is_set() and trainer.step < steps
                if is_due(recipe.checkpoint_every) or is_stopping:
                    run.save(trainer, metrics.progress(trainer.step))
                    if metrics.rows:
                        plot_loss(metrics.rows, run.folder / "loss.png")
            if is_stopping:
                raise Stopped(f"Saved step {trainer.step}. The same command carries on from there.")
            if is_due(recipe.sample_every):
                _write_grid(run, trainer)


@contextmanager
def _saving_on_bad_input(run: Run, trainer: Trainer, metrics: Metrics) -> Iterator[None]:
    """An unreadable image costs no finished step. Weights that have diverged are never saved."""
    try:
        yield
    except Diverged as error:
        hint = "the checkpoints from before are kept; try a lower train.lr, or train.grad_clip=1"
        raise Diverged(f"{error}\n  hint: {hint}") from None
    except InputError as error:
        if trainer.step:
            run.save(trainer, metrics.progress(trainer.step))
        hint = f"put a readable image in its place, and the run carries on from step {trainer.step}"
        raise InputError(f"{error}\n  hint: {hint}") from None


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Set by a first Ctrl-C or SIGTERM. A second one acts as it would have."""
    stop = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if is_main}

    def request(number: int, frame: object) -> None:
        stop.set()
        signal.signal(number, before[signal.Signals(number)])

    for number in before:
        signal.signal(number, request)
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _announce(run: Run, trainer: Trainer) -> None:
    spec, cost = run.spec, run.spec.graph.cost
    say(f"{spec.name}: {cost.params:,} parameters; {trainer.execution}")
    say(f"{spec.train.data}: {len(run.dataset):,} images, {spec.classes or 'no'} classes")
    for name in spec.graph.outputs.keys() - trainer.objective.outputs:
        say(f"No loss reads the output `{name}`, so it is left out of training.")
    start = f"resuming from step {trainer.step} of" if trainer.step else "training for"
    say(f"{run.folder}: {start} {trainer.schedule.steps:,} steps of {spec.train.batch_size} images")


def _write_grid(run: Run, trainer: Trainer) -> None:
    """Up to ten classes, a column each, from the same noise every time."""
    spec = run.spec
    classes = min(spec.classes, len(run.dataset.class_names))
    shown = range(0, classes, max(1, classes // 10))[:10]
    labels = even_labels(shown, len(shown) * (40 // len(shown)) if shown else 36)
    model = with_weights(spec, next(iter(trainer.state().values())), "the run")
    sampler = Sampler(model, sample_recipe(spec), trainer.execution.device, len(labels))
    suffix = ".png" if spec.image.channels in MODES else ".npz"
    path = run.folder / "samples" / f"step-{trainer.step:08d}{suffix}"
    write_samples(path, sampler, labels, spec.train.seed)
    say(f"Wrote {path}")
