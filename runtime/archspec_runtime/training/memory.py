"""Fitting a step into a device's memory, and saying what to change where it cannot fit."""

import math
from dataclasses import replace

from archspec import InputError, Spec
from archspec.estimate.devices import GIB
from archspec.estimate.training import Layout, Step
from archspec_runtime.system.devices import described
from archspec_runtime.system.execution import Execution


def estimated(spec: Spec, execution: Execution, devices: int) -> Step:
    return Step(spec, described(execution.device), execution.mode(is_training=True), devices)


def run_seconds(spec: Spec, devices: int, steps: int, execution: Execution) -> float:
    """Compiling also saves memory, so it is worth any wait where nothing else fits."""
    step = estimated(spec, execution, devices)
    layout = step.layout()
    return steps * step.seconds(layout) if execution.compiled or step.fits(layout) else math.inf


def checked_layout(step: Step) -> Layout:
    """A system short of main memory kills a process without a word, so refuse what cannot fit."""
    if problem := step.too_many_parts():
        raise InputError(problem)
    layout, device = step.layout(), step.device
    if not device.is_gpu and (needed := step.peak_bytes(layout) / GIB) > device.memory:
        message = f"a step needs about {needed:,.0f} GiB, and there are {device.memory:,.0f}"
        raise InputError(f"{message}\n  hint: {remedies(step, layout)}")
    return layout


def remedies(step: Step, layout: Layout) -> str:
    """Those settings that the estimate expects to help."""
    parts = min(2 * layout.accumulation, step.max_micro_batches)
    if step.spec.train.accumulation != "auto":
        parts = max(parts, step.fewest_micro_batches(layout))
    changes = {
        f"train.accumulation={parts}": replace(layout, accumulation=parts),
        "train.activation_checkpointing=true": replace(layout, activation_checkpointing=True),
        "train.parallel=fsdp": replace(layout, parallel="fsdp"),
    }
    now = step.peak_bytes(layout)
    if settings := [text for text, other in changes.items() if step.peak_bytes(other) < now]:
        return f"--set {' or '.join(settings)} takes the same steps in less memory"
    return "use more devices, a smaller batch or a smaller model"
