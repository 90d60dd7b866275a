"""How fast a spec trains and samples on this device."""

import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch

from archspec import Spec, build
from archspec.estimate.training import training_flops
from archspec.graph.summary import sampling_cost
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.diffusion.conditions import InputSpec
from archspec_runtime.diffusion.registry import process_of
from archspec_runtime.sampling.sampler import Sampler
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.system.devices import oom_hint
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.ranks import Ranks
from archspec_runtime.training.initial_model import new_model
from archspec_runtime.training.memory import checked_plan, step_estimate
from archspec_runtime.training.objective import Objective
from archspec_runtime.training.trainer import Trainer

_LONG_RUN = 10**12  # steps
_SIDE = {"cpu": 1024, "mps": 2048, "cuda": 8192}  # of the matrices whose product sets the mark


def bench(spec: Spec, device: torch.device, seconds: float) -> dict[str, object]:
    """On random images, with each of the three timings taking about `seconds`."""
    size, execution = spec.train.batch_size, for_long_run(spec, device)
    checked_plan(step_estimate(spec, execution, 1))
    with oom_hint("lower --batch-size"):
        batch, trainer = random_batch(spec, device), ready_trainer(spec, execution)
        step = _seconds(partial(trainer.train_step, batch), device, seconds)
    peak = _peak_bytes(device)
    accumulation = trainer.plan.accumulation
    del trainer
    # Two solver steps give the time of one pass, and the recipe says how many an image takes.
    short = spec.sample.model_copy(update={"compile": execution.compiled, "steps": 2})
    sampler = Sampler(build(spec), short, device, size)
    drawing = _seconds(partial(sampler, batch.conditions, batch.noise), device, seconds)
    one_pass = drawing / (size * sampler.passes(2))
    rate = _matmul_rate(execution, seconds)
    return {
        "execution": str(execution),
        "batch_size": size,
        "accumulation": accumulation,
        "step_seconds": step,
        "training_images_per_second": size / step,
        "training_share": training_flops(spec) / 2 * size / step / rate,
        "peak_bytes": peak,
        "sampling_images_per_second": 1 / (one_pass * sampler.passes(spec.sample.steps)),
        "sampling_share": sampling_cost(spec).macs / one_pass / rate,
        "product_macs_per_second": rate,
    }


def for_long_run(spec: Spec, device: torch.device) -> Execution:
    return Execution.choose(spec.graph, device, spec.train)


def random_batch(spec: Spec, device: torch.device) -> Batch:
    size, process = spec.train.batch_size, process_of(spec)
    x, noise = torch.randn(2, size, *spec.image.shape, device=device)
    uniforms = torch.rand(size, process.uniforms, dtype=torch.float64).clamp_min(1e-12)
    host = {name: value.float() for name, value in process.draw(uniforms).items()}
    draws = {name: value.to(device) for name, value in host.items()}
    given = {
        input_spec.name: random_input(input_spec, size, device)
        for input_spec in process.signature.conditions
    }
    is_null = torch.zeros(size, dtype=torch.bool, device=device)
    return Batch(x, draws.pop("t"), noise, given, is_null, given, draws, host)


def random_input(input_spec: InputSpec, count: int, device: torch.device) -> torch.Tensor:
    if input_spec.kind == "label":
        return torch.randint(input_spec.null + 1, (count,), device=device)
    values = torch.rand(count, *input_spec.shape, device=device)
    if input_spec.kind == "text":
        values[..., -1] = 1
    return values


def ready_trainer(spec: Spec, execution: Execution) -> Trainer:
    """With no run folder and no end."""
    model, schedule = new_model(spec), Schedule(spec.train, _LONG_RUN, 0)
    device = execution.device
    return Trainer(model, Objective(spec, device), schedule, execution, Ranks(device))


def _matmul_rate(execution: Execution, seconds: float) -> float:
    side, device = _SIDE[execution.device.type], execution.device
    dtype = torch.float32 if execution.precision == "fp32" else torch.bfloat16
    a, b = torch.randn(2, side, side, device=device, dtype=dtype)
    return side**3 / _seconds(lambda: a @ b.T, device, seconds)


def _seconds(task: Callable[[], object], device: torch.device, budget: float) -> float:
    """The median of three calls or more, after one that compiles."""
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < budget:
        start = time.perf_counter()
        task()
        getattr(torch, device.type).synchronize()
        times.append(time.perf_counter() - start)
    return median(times[1:])


def _peak_bytes(device: torch.device) -> int:
    """On a GPU, of tensors; elsewhere, of the whole process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
