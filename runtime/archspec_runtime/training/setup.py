"""From a spec to a running loop. All that can fail is tried before the first step."""

import os
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from archspec import Spec
from archspec.api import SpecLike, load
from archspec.estimate.devices import GIB
from archspec.estimate.training import StepEstimate, StepPlan, snapshot_bytes
from archspec.outputs import file_stem
from archspec.units import in_bytes
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.spec_data import training_data
from archspec_runtime.data.summary import brief
from archspec_runtime.store.checkpoints import has_checkpoint, is_run, newest_checkpoint
from archspec_runtime.store.identity import ContentHashes
from archspec_runtime.store.record import last_start
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.store.weights_file import WeightsFile, check_path
from archspec_runtime.system.compiling import can_compile
from archspec_runtime.system.devices import oom_hint
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.progress import say
from archspec_runtime.system.ranks import Ranks, process_group
from archspec_runtime.system.stopping import Stopped, stop_requests
from archspec_runtime.training.branching import branch, branch_point
from archspec_runtime.training.evaluation import Evaluation
from archspec_runtime.training.initial_model import starting_model
from archspec_runtime.training.loop import Loop
from archspec_runtime.training.memory import (
    check_checkpoint_fits,
    checked_plan,
    run_seconds,
    step_estimate,
)
from archspec_runtime.training.metrics import Meter
from archspec_runtime.training.objective import Objective
from archspec_runtime.training.run import Run
from archspec_runtime.training.run_lookup import candidate_runs, in_default_folder, in_folder
from archspec_runtime.training.state import restore
from archspec_runtime.training.trackers import check_installed
from archspec_runtime.training.trainer import Trainer
from archspec_runtime.training.validation import Validation


def train(
    spec: SpecLike,
    out: str | os.PathLike[str] | None = None,
    device: str = "auto",
    **overrides: Any,
) -> Path:
    """Train in the run folder `out`, or carry on there. Keywords as for `archspec.load`.

    Under torchrun or srun, call it on every rank. Raises Stopped if it saved and stopped early.
    """
    started, checked = time.monotonic(), load(spec, **overrides)
    source = Path(checked.document.place.source).resolve()
    with process_group(device) as ranks:
        run = ranks.each(lambda: _run(checked, out, source))
        run.folder = ranks.first(lambda: run.folder)  # in case a run began meanwhile
        if run.spec.classes != checked.classes:
            found = f"The data has {run.spec.classes or 'no'} classes"
            say(f"{found}, so `classes` is {run.spec.classes}, not {checked.classes}.")
        run_training(run, ranks, started)
    return run.folder


def _run(spec: Spec, out: str | os.PathLike[str] | None, source: Path) -> Run:
    """`source` is the spec's file, which may be a run's."""
    is_its_own = source == Path(out or os.devnull, "spec.yaml").resolve()
    runs = candidate_runs(spec, training_data(spec), is_its_own)
    run = in_folder(Path(out), runs) if out else in_default_folder(runs)
    if spec.train.schedule == "cooldown":
        siblings = [] if out else sorted(run.folder.parent.glob(f"{file_stem(spec.name)}-*"))
        run.branch_sources = list(filter(is_run, [source.parent, *siblings]))
    if is_its_own and has_checkpoint(run.folder):  # `init` then names what was, not what is
        then = ContentHashes.stored(last_start(run.folder)).hashes
        run.inputs.hashes.pop("train.init", None)
        run.inputs.hashes |= {name: value for name, value in then.items() if name == "train.init"}
    return run


def run_training(run: Run, ranks: Ranks, started: float) -> None:
    """`train.max_minutes` counts from `started`, on the monotonic clock."""
    check_path(run.folder)
    hint = "use a smaller batch or model, or more devices with --set train.parallel=fsdp"
    with oom_hint(hint), ExitStack() as held:
        schedule = ranks.each(lambda: _schedule(run))
        checkpoint, loop = _resumed_from(run, ranks, held), None
        evaluation = Evaluation(run, schedule, ranks)
        if checkpoint and checkpoint.step >= run.last_step:
            can_grow = run.spec.train.schedule == "constant"
            way = "raise --steps to train on" if can_grow else "it is finished"
            say(f"{run.folder} has already reached step {checkpoint.step}; {way}.")
            evaluation.waiting[checkpoint.step] = checkpoint.path
        else:
            loop = held.enter_context(
                closing(_prepared(run, schedule, checkpoint, evaluation, held))
            )
        try:
            with stop_requests(started, run.spec.train.max_minutes) as stop:
                loop.train(stop) if loop else evaluation.run_pending(stop)
        except Stopped:
            first = checkpoint.step if checkpoint else 0
            step = loop.saved_step if loop else first
            is_stuck = bool(loop) and step == first and time.monotonic() > stop.deadline
            say(text := _stop_message(step, run.spec.train.max_minutes, is_stuck))
            raise Stopped(text) from None


def _stop_message(step: int, minutes: float | None, is_stuck: bool) -> str:
    if is_stuck:
        return f"Starting up took longer than train.max_minutes={minutes:g}. Raise that limit."
    lines = []
    if minutes:
        lines.append(f"The limit is {minutes:g} minutes; --set train.max_minutes=null removes it.")
    if step:
        lines.append(f"Saved step {step}. The same command resumes from there.")
    else:
        lines.append("Stopped before the first step.")
    return "\n".join(lines)


def _resumed_from(run: Run, ranks: Ranks, held: ExitStack) -> WeightsFile | None:
    if ranks.first(lambda: has_checkpoint(run.folder)):
        held.enter_context(ranks.holding(run.lock_folder()))
    elif run.branch_sources and (
        found := ranks.first(
            lambda: branch_point(run, _execution(run.spec, run.schedule, ranks, None))
        )
    ):
        held.enter_context(ranks.holding(run.lock_folder(is_new=True)))
        ranks.first(lambda: branch(run, *found))
    else:
        return None
    checkpoint = ranks.first(lambda: newest_checkpoint(run.folder))
    assert checkpoint
    ranks.each(lambda: run.check_resumes(checkpoint))
    return checkpoint


def _prepared(
    run: Run,
    schedule: Schedule,
    checkpoint: WeightsFile | None,
    evaluation: Evaluation,
    held: ExitStack,
) -> Loop:
    """A new run's folder is made last, once all else has worked."""
    spec, ranks, is_resumed = run.spec, evaluation.ranks, checkpoint is not None
    if spec.train.score_every and not is_resumed:
        evaluation.scores.check()
    ranks.each(lambda: Examples(run.dataset, spec).smoke_test(ranks.device))
    execution = ranks.each(lambda: _execution(spec, schedule, ranks, checkpoint))
    step = step_estimate(spec, execution, ranks.size)
    plan = ranks.first(lambda: _step_plan(step, checkpoint))
    ranks.first(lambda: check_checkpoint_fits(step, plan))
    validation = ranks.each(lambda: Validation(spec, run.dataset))
    objective = ranks.each(lambda: Objective(spec, ranks.device))
    model = ranks.each(lambda: starting_model(spec, run.dataset.class_names, is_resumed))
    trainer = Trainer(model, objective, schedule, execution, ranks, plan)
    if checkpoint:
        ranks.each(lambda: restore(trainer, checkpoint))
    else:
        held.enter_context(ranks.holding(run.lock_folder(is_new=True)))
    _announce(run, trainer, validation)
    meter = Meter(ranks, trainer.step, checkpoint.header.progress if checkpoint else {})
    return Loop(run, trainer, validation, meter, evaluation)


def _schedule(run: Run) -> Schedule:
    check_installed(run.spec.train)
    return run.schedule


def _announce(run: Run, trainer: Trainer, validation: Validation) -> None:
    spec, size = run.spec, trainer.ranks.size
    trained, params = sum(p.numel() for p in trainer.params.values()), spec.graph.cost.params
    share = f" ({trained:,} trained)" if trained < params else ""
    devices = f", {trainer.plan.parallel} on {size} ranks" if size > 1 else ""
    say(f"{spec.name}: {params:,} parameters{share}; {trainer.execution}{devices}")
    if (plan := trainer.plan) != StepPlan(parallel=plan.parallel):
        peak, memory = trainer.estimate.peak_bytes(plan) / GIB, trainer.estimate.device.memory
        say(f"  each step in {plan}: about {peak:,.1f} of a device's {memory:,.0f} GiB")
    say(brief(str(spec.train.data), run.dataset, [o.column for o in spec.graph.origins.values()]))
    images = run.dataset.images
    if not images.needs_decoding and (own := images.size(0))[0] < spec.image.height:
        say(f"  scaled up from {own[0]}x{own[1]}")
    if spec.train.val_every:
        say(f"  validation on {validation.description}")
    for name in spec.graph.outputs.keys() - trainer.objective.outputs:
        say(f"No loss reads the output `{name}`, so it is left out of training.")
    if every := spec.train.snapshot_interval:
        steps, widths = trainer.schedule.steps, ", ".join(map(str, spec.train.tracked_widths))
        room = in_bytes(snapshot_bytes(spec, steps))
        say(f"  post-hoc EMA: {steps // every:,} snapshots of widths {widths} will take {room}")
    if warmup := trainer.schedule.warmup_steps:
        is_longer = ", which is longer than the run" * trainer.schedule.ends_in_warmup
        say(f"  the learning rate warms up for {warmup:,} steps (train.warmup_steps){is_longer}")
    step, steps = trainer.step, trainer.schedule.steps
    start = f"resuming from step {step:,} of {steps:,}" if step else f"training for {steps:,} steps"
    say(f"{run.folder}: {start}, with a batch size of {spec.train.batch_size}")


def _execution(
    spec: Spec, schedule: Schedule, ranks: Ranks, checkpoint: WeightsFile | None
) -> Execution:
    """A resumed run keeps its precision and stays compiled, on the same kind of device."""
    recipe, device = spec.train, ranks.device
    if checkpoint and (before := checkpoint.header.progress)["device"] == device.type:
        stays = recipe.compile == "auto" and before["compiled"] and can_compile(device)
        kept = {"precision": before["precision"], "compile": stays or recipe.compile}
        recipe = recipe.model_copy(update=kept)
    seconds = partial(run_seconds, spec, ranks.size, schedule.steps)
    return Execution.choose(spec.graph, device, recipe, seconds)


def _step_plan(step: StepEstimate, checkpoint: WeightsFile | None) -> StepPlan:
    """On like devices a resumed run keeps its micro-batches, even if the estimate asks fewer."""
    plan, before = checked_plan(step), checkpoint.header.progress if checkpoint else {}
    is_alike = (before.get("ranks"), before.get("memory")) == (step.devices, step.device.memory)
    if is_alike and step.spec.train.accumulation == "auto":
        return replace(plan, accumulation=max(plan.accumulation, before["accumulation"]))
    return plan
