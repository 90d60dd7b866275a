"""Fitting a step into a device's memory, and saying what to change where it cannot fit."""

import math
from dataclasses import replace

from archspec import InputError, Spec
from archspec.estimate.devices import GIB
from archspec.estimate.training import Step, StepPlan
from archspec_runtime.system.devices import described
from archspec_runtime.system.execution import Execution


def estimated(spec: Spec, execution: Execution, devices: int) -> Step:
    return Step(spec, described(execution.device), execution.mode(is_training=True), devices)


def run_seconds(spec: Spec, devices: int, steps: int, execution: Execution) -> float:
    """Compiling also saves memory, so it is worth any wait where nothing else fits."""
    step = estimated(spec, execution, devices)
    plan = step.plan()
    return steps * step.seconds(plan) if execution.compiled or step.fits(plan) else math.inf


def checked_plan(step: Step) -> StepPlan:
    """A system short of main memory kills a process without a word, so refuse what cannot fit."""
    if problem := step.too_many_parts():
        raise InputError(problem)
    plan, device = step.plan(), step.device
    if not device.is_gpu and (needed := step.peak_bytes(plan) / GIB) > device.memory:
        message = f"a step needs about {needed:,.0f} GiB, and there are {device.memory:,.0f}"
        raise InputError(f"{message}\n  hint: {remedies(step, plan)}")
    return plan


def remedies(step: Step, plan: StepPlan) -> str:
    """Those settings that the estimate expects to help."""
    parts = min(2 * plan.accumulation, step.max_micro_batches)
    if step.spec.train.accumulation != "auto":
        parts = max(parts, step.fewest_micro_batches(plan))
    changes = {
        f"train.accumulation={parts}": replace(plan, accumulation=parts),
        "train.activation_checkpointing=true": replace(plan, activation_checkpointing=True),
        "train.parallel=fsdp": replace(plan, parallel="fsdp"),
    }
    now = step.peak_bytes(plan)
    if settings := [text for text, other in changes.items() if step.peak_bytes(other) < now]:
        return f"--set {' or '.join(settings)} takes the same steps in less memory"
    return "use more devices, a smaller batch or a smaller model"
