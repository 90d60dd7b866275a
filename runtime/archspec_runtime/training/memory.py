"""Fitting a step into a device's memory, and saying what to change where it cannot fit."""

import math
from dataclasses import replace

from archspec import InputError, Spec
from archspec.estimate.devices import GIB, main_memory
from archspec.estimate.training import StepEstimate, StepPlan
from archspec_runtime.system.devices import device_profile
from archspec_runtime.system.execution import Execution


def step_estimate(spec: Spec, execution: Execution, devices: int) -> StepEstimate:
    return StepEstimate(
        spec, device_profile(execution.device), execution.mode(is_training=True), devices
    )


def run_seconds(spec: Spec, devices: int, steps: int, execution: Execution) -> float:
    """Compiling also saves memory, so it is worth any wait where nothing else fits."""
    step = step_estimate(spec, execution, devices)
    plan = step.plan()
    return steps * step.seconds(plan) if execution.compiled or step.fits(plan) else math.inf


def checked_plan(step: StepEstimate) -> StepPlan:
    """A system short of main memory kills a process without a word, so refuse what cannot fit."""
    if problem := step.batch_split_error():
        raise InputError(problem)
    plan, device = step.plan(), step.device
    if not device.is_gpu and (needed := step.peak_bytes(plan) / GIB) > device.memory:
        message = f"a step needs about {needed:,.0f} GiB, and there are {device.memory:,.0f}"
        raise InputError(f"{message}\n  hint: {remedies(step, plan)}")
    return plan


def check_checkpoint_fits(step: StepEstimate, plan: StepPlan) -> None:
    needed, memory = step.checkpoint_bytes(plan) / GIB, main_memory() / GIB
    if needed > memory:
        message = f"a checkpoint needs about {needed:,.0f} GiB of main memory while it is saved"
        hint = "ask for more memory, or keep fewer EMAs in `train.ema` and `train.ema_widths`"
        raise InputError(f"{message}, and there are {memory:,.0f}\n  hint: {hint}")


def can_save_in_background(step: StepEstimate, plan: StepPlan) -> bool:
    """That takes a copy of the checkpoint, which on a CPU must fit beside the next steps."""
    needed = step.peak_bytes(plan) + step.checkpoint_bytes(plan)
    return step.device.is_gpu or needed <= step.device.usable_bytes


def remedies(step: StepEstimate, plan: StepPlan) -> str:
    """Those settings that the estimate expects to help."""
    count = min(2 * plan.accumulation, step.max_micro_batches)
    if step.spec.train.accumulation != "auto":
        count = max(count, step.fewest_micro_batches(plan))
    changes = {
        f"train.accumulation={count}": replace(plan, accumulation=count),
        "train.activation_checkpointing=true": replace(plan, activation_checkpointing=True),
        "train.parallel=fsdp": replace(plan, parallel="fsdp"),
    }
    now = step.peak_bytes(plan)
    if settings := [text for text, other in changes.items() if step.peak_bytes(other) < now]:
        return f"--set {' or '.join(settings)} takes the same steps in less memory"
    return "use more devices, a smaller batch or a smaller model"
