"""The estimate of a training step's memory, beside its peak on the mock H100.

tests/mock_gpu/run python -m benchmarks.memory [--compiled] [--devices N] [--set ...] [SPEC]...

With several devices this is the first. DDP does not run on the mock, so a tensor of its buckets'
size stands for it. Teachers get random weights, and text encoders are left out on both sides.
"""

import argparse
import gc
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from triton.runtime.jit import JITFunction
lazy import timm
lazy from torch.testing._internal.distributed.fake_pg import FakeStore
lazy from torchmetrics.functional.image.lpips import _NoTrainLpips

from archspec import Spec
from archspec.api import changed
from archspec.estimate.auxiliary import encoder_bytes
from archspec.estimate.devices import GIB
from archspec.nn.linear import uninitialised
from archspec.spec.losses import Repa
from archspec.spec.overrides import Override
from archspec_runtime.analysis.bench import for_long_run, random_batch
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.system.ranks import Ranks
from archspec_runtime.training import parallel, terms
from archspec_runtime.training.initial_model import new_model
from archspec_runtime.training.objective import Objective
from archspec_runtime.training.trainer import Trainer

GPU = torch.device("cuda")


@contextmanager
def without_downloads(spec: Spec) -> Iterator[None]:
    def lpips(backbone: str) -> torch.nn.Module:
        return _NoTrainLpips(pretrained=False, net=backbone, pnet_rand=True).requires_grad_(False)  # type: ignore[arg-type]

    with ExitStack() as stack:
        stack.enter_context(patch.object(terms, "lpips_network", lpips))
        if any(isinstance(loss, Repa) for loss in spec.losses.values()):
            create = timm.create_model
            drawn = patch("timm.create_model", lambda name, *_, **__: create(name, num_classes=0))
            stack.enter_context(drawn)
        yield


def skip_kernels() -> None:
    """The mock runs none, and compiling them would take most of the time."""
    os.environ["TORCHINDUCTOR_CACHE_DIR"] += "-without-kernels"
    torch._inductor.config.compile_threads = 1
    for kind, name in (
        (CachingAutotuner, "precompile"),
        (CachingAutotuner, "run"),
        (JITFunction, "run"),
    ):
        patch.object(kind, name, lambda *_, **__: None).start()


def with_buckets(model: torch.nn.Module) -> torch.nn.Module:
    count = sum(param.numel() for param in model.parameters() if param.requires_grad)
    model.register_buffer("buckets", torch.empty(count, device=GPU), persistent=False)
    return model


@contextmanager
def first_of(devices: int) -> Iterator[Ranks]:
    dist.init_process_group("fake", rank=0, world_size=devices, store=FakeStore())
    try:
        yield Ranks(GPU, 0, devices)
    finally:
        dist.destroy_process_group()


def estimate_and_peak(spec: Spec, devices: int = 1) -> tuple[float, int]:
    """In bytes, of a second step: the first makes the optimiser's state."""
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    with first_of(devices) as ranks, patch.object(parallel, "_replicated", with_buckets):
        with without_downloads(spec), uninitialised():
            model, objective = new_model(spec), Objective(spec, GPU)
        trainer = Trainer(
            model, objective, Schedule(spec.train, 2, 0), for_long_run(spec, GPU), ranks
        )
        share = changed(spec, [Override.of("train.batch_size", trainer.estimate.share)])
        batch, plan = random_batch(share, GPU), trainer.plan
        for _ in range(2):
            torch.cuda.reset_peak_memory_stats()
            trainer.train_step(batch)
    assert trainer.plan == plan, "memory ran out"
    estimate = trainer.estimate.peak_bytes(plan) - encoder_bytes(spec)[0]
    return estimate, torch.cuda.max_memory_allocated()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", default=["jit_b16"], help="Each may add ` NAME=VALUE`.")
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--set", action="append", default=[], dest="settings")
    arguments = parser.parse_args()
    skip_kernels()
    usual = ["train.batch_size=32", f"train.compile={arguments.compiled}", *arguments.settings]
    for text in arguments.specs:
        name, *own = text.split()
        spec = changed(name, list(map(Override.parse, usual + own)))
        estimate, peak = estimate_and_peak(spec, arguments.devices)
        figures = f"estimate {estimate / GIB:6.2f} GiB, peak {peak / GIB:6.2f} GiB"
        print(f"{text:48} {figures}, ratio {estimate / peak:.2f}", flush=True)
