"""PixSGR's sparse attention, forward and backward, beside dense attention on the same grid.

python -m benchmarks.sparse
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from archspec.nn import ChildKeys
from archspec_runtime.system.devices import keep_freed_memory, pick_device
from archspec_runtime.system.sparse_attention import sparse_attention_auto
from benchmarks.timing import interleaved, report
lazy from archspec_runtime.system.kernels import sparse as kernels

HEADS, WIDTH = 12, 16  # of pixsgr_b16


def both_ways(attend: Callable[..., Sequence[Tensor]], qkv: Tensor, keys: Tensor) -> None:
    mixed = attend(*qkv, keys)[0]
    torch.autograd.grad(mixed, qkv, mixed.detach())


def run() -> None:
    device = pick_device()
    keep_freed_memory()  # as in any run
    ways = {
        "dense": lambda q, k, v, _: [F.scaled_dot_product_attention(q, k, v)],
        "torch": sparse_attention_auto,
    }
    if device.type == "cuda":
        ways["triton"] = kernels.sparse
    for side in (8, 16, 32):  # of the coarse grid
        batch = (2**15 if device.type == "cuda" else 2**10) // side**2 // 2 or 1
        scores = torch.randn(batch, HEADS, side**2, side**2, device=device)
        keys = ChildKeys((side, side), whole=12, single=16).to(device)(scores)
        qkv = scores.new_empty(3, *keys.shape[:3], WIDTH).normal_().bfloat16().requires_grad_()
        tasks = {name: partial(both_ways, way, qkv, keys) for name, way in ways.items()}
        report(f"64 keys of {4 * side**2:,} tokens, batch {batch}", interleaved(tasks, 5))


if __name__ == "__main__":
    run()
