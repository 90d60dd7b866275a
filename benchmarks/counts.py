"""What a training step asks of the mock H100, with the making of its batch. These are no times.

tests/mock_gpu/run python -m benchmarks.counts [NAME ...]
"""

import gc
import sys
from itertools import repeat
from typing import Any

import torch
from counters import calls, traffic  # type: ignore[import-not-found]

import archspec
from archspec import Spec
from archspec_runtime.analysis.bench import for_long_run, random_batch, ready_trainer
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.sources import open_data

GPU = torch.device("cuda")
_NO_TEACHERS = {"losses": {"lpips": {"weight": 0}, "repa": {"weight": 0}}}
_EDITS = {"blocks[2::3].attn": {"window": 4}, "ffn": {"activation": "gelu"}}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "jit": ("jit_b16", {}),
    "pixelu": ("pixelu_b16", {}),
    "pixsgr": ("pixsgr_b16", {"train": _NO_TEACHERS}),
    "minit2i": ("minit2i_b16", {}),
    "edited": ("jit_b16", {"edit": _EDITS}),
}


def counts(spec: Spec) -> tuple[int, float, float]:
    """Launches, GB in Triton's kernels, and GiB at the peak."""
    trainer = ready_trainer(spec, for_long_run(spec, GPU))
    trainer.cuda_graphs = None  # whose kernels would go uncounted
    if spec.graph.origins:  # the digits have only labels
        batches: Any = repeat(random_batch(spec, GPU))
    else:
        batches = Examples(open_data("digits"), spec).batches(trainer.batch_ranges(), GPU)
    for _ in range(2):  # the first also tunes
        calls()
        traffic.clear()
        torch.cuda.reset_peak_memory_stats()
        trainer.train_step(next(batches))
    launches = sum(n for kind, n in calls().items() if kind.startswith(("k:", "gemm:")))
    return launches, traffic.total() / 1e9, torch.cuda.max_memory_allocated() / 2**30


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        base, changes = MODELS[name]
        spec = archspec.load(archspec.load(base, **changes), train={"batch_size": 128})
        print("{:8} {:6,} launches {:6.1f} GB {:6.2f} GiB".format(name, *counts(spec)), flush=True)
        torch.compiler.reset()
        gc.collect()
