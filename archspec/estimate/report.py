"""The estimate as commands show it: for a long run, on a device that need not be here."""

from typing import Any

from archspec.estimate.devices import Device
from archspec.estimate.sampling import SamplingEstimate
from archspec.estimate.training import StepEstimate
from archspec.graph.footprint import FLOAT, Mode
from archspec.graph.spec import Spec
from archspec.spec.diagnostics import InputError
from archspec.spec.recipe import Sample, Train


def estimate(spec: Spec, device: Device, devices: int = 1) -> dict[str, Any]:
    """What `archspec info --device` adds to its JSON."""
    step = StepEstimate(spec, device, _mode(spec.train, device), devices)
    if problem := step.batch_split_error():
        raise InputError(problem)
    sampling, plan = SamplingEstimate(spec, device, _mode(spec.sample, device)), step.plan()
    images = sampling.batch_size()
    return {
        "train_bytes": step.peak_bytes(plan),
        "step_seconds": step.seconds(plan),
        **vars(plan),
        "fits": step.fits(plan),
        "waits_for_host": step.waits_for_host(plan),
        "sample_batch_size": images,
        "sample_bytes": sampling.peak_bytes(images),
        "sample_pass_seconds": sampling.pass_seconds(images),
    }


def _mode(recipe: Train | Sample, device: Device) -> Mode:
    is_float = recipe.precision == "fp32" or (recipe.precision == "auto" and not device.tflops)
    is_compiled = recipe.compile is not False
    wants_kernels = is_compiled if recipe.kernels == "auto" else recipe.kernels == "triton"
    return Mode(
        itemsize=FLOAT if is_float else 2,
        is_compiled=is_compiled,
        is_training=isinstance(recipe, Train),
        is_gpu=device.is_gpu,
        has_kernels=device.is_gpu and wants_kernels,
    )
