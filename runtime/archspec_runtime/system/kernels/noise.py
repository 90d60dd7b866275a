"""Noise for a batch in one launch. It is `seeds.gaussian`'s on the same card, to rounding."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 256  # torch's threads in a block


def fill_normal(noise: Tensor, seeds: Tensor) -> None:
    """torch's values depend on how many threads it starts, and so on the card."""
    card, size = torch.cuda.get_device_properties(noise.device), noise[0].numel()
    most = card.multi_processor_count * (card.max_threads_per_multi_processor // _BLOCK)
    blocks = min(most, triton.cdiv(size, _BLOCK))
    with torch.cuda.device(noise.device):
        normal_noise[len(noise), blocks](noise, seeds, size, blocks * _BLOCK, _BLOCK)


@triton.jit
def _pair(at: tl.tensor, left: tl.tensor, x: tl.tensor, y: tl.tensor, STEP: tl.constexpr) -> None:
    """Box and Muller's method, from two random 32-bit words."""
    radius = tl.sqrt(-2 * tl.log((x.to(tl.float32) + 0.5) * 2.0**-32))
    angle = (y.to(tl.float32) + 0.5) * (6.283185307179586 * 2.0**-32)
    tl.store(at, radius * tl.sin(angle), left > 0)
    tl.store(at + STEP, radius * tl.cos(angle), left > STEP)


@triton.jit
def normal_noise(
    noise: tl.tensor, seeds: tl.tensor,
    SIZE: tl.constexpr, THREADS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Each thread has a sequence of Philox's, and writes the four values of a draw far apart."""
    image, thread = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    zero = tl.zeros([BLOCK], tl.uint32)
    for draw in tl.static_range((SIZE + 4 * THREADS - 1) // (4 * THREADS)):
        a, b, c, d = tl.philox(
            tl.load(seeds + image), zero + draw, zero, thread.to(tl.uint32), zero
        )
        place = draw * 4 * THREADS + thread
        at = noise + image * SIZE + place
        _pair(at, SIZE - place, a, b, THREADS)
        if (4 * draw + 2) * THREADS < SIZE:
            _pair(at + 2 * THREADS, SIZE - place - 2 * THREADS, c, d, THREADS)
