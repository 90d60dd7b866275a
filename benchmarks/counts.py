"""What a compiled training step asks of the mock H100. These are counts, and no times.

tests/mock_gpu/run python -m benchmarks.counts [SPEC]
"""

import gc
import sys

import torch
from counters import calls, traffic  # type: ignore[import-not-found]

import archspec
from archspec_runtime.analysis.bench import for_long_run, random_batch, ready_trainer

GPU = torch.device("cuda")


def count(name: str, kernels: str) -> None:
    spec = archspec.load(name, train={"batch_size": 128, "kernels": kernels})
    trainer, batch = ready_trainer(spec, for_long_run(spec, GPU)), random_batch(spec, GPU)
    for _ in range(2):  # the first also tunes
        calls()
        traffic.clear()
        torch.cuda.reset_peak_memory_stats()
        trainer.advance(batch)
    launches = sum(n for kind, n in calls().items() if kind.startswith(("k:", "gemm:")))
    moved, peak = traffic.total() / 1e9, torch.cuda.max_memory_allocated() / 2**30
    print(f"{name}, kernels: {kernels:6} {launches:6,} launches {moved:6.1f} GB {peak:6.1f} GiB")


if __name__ == "__main__":
    for kernels in ("torch", "triton"):
        count(sys.argv[1] if sys.argv[1:] else "jit_b16", kernels)
        torch.compiler.reset()
        gc.collect()
