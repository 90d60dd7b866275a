"""Randomness that follows from a seed and a position, and not from what was drawn before."""

from enum import IntEnum

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from archspec.spec.recipe import Kernels
from archspec_runtime.system.compiling import has_triton
lazy from archspec_runtime.system.kernels.noise import fill_normal


class Stream(IntEnum):
    """What numbers are drawn for. Stored runs resume on these values."""

    WEIGHTS = 0
    ORDER = 1
    EXAMPLES = 2
    DROPOUT = 3
    SAMPLES = 4
    PROCESS = 5
    CONDITIONS = 6
    CAPTIONS = 7


def random_bits(seed: int, stream: Stream, positions: range) -> NDArray[np.uint64]:
    """Four random 64-bit words for each of these consecutive positions."""
    key = np.array([seed, stream], dtype=np.uint64)
    return np.random.Philox(key=key, counter=positions.start).random_raw((len(positions), 4))


def derived_seed(seed: int, stream: Stream, position: int = 0) -> int:
    return int(random_bits(seed, stream, range(position, position + 1))[0, 0])


def uniform(bits: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Strictly between 0 and 1."""
    return ((bits >> np.uint64(12)) + 0.5) / 2.0**52


def uniforms(seed: int, stream: Stream, positions: range, count: int) -> Tensor:
    """(positions, count) numbers, in float64."""
    each = -(-count // 4)
    bits = random_bits(seed, stream, range(positions.start * each, positions.stop * each))
    return torch.tensor(uniform(bits.reshape(len(positions), 4 * each)[:, :count]))


def gaussian(
    seeds: list[int], shape: tuple[int, ...], device: torch.device, kernels: Kernels = "auto"
) -> Tensor:
    """A standard normal array for each seed."""
    noise = torch.empty(len(seeds), *shape, device=device)
    if kernels != "torch" and has_triton(device):
        sent = torch.tensor(seeds, dtype=torch.uint64).view(torch.int64).pin_memory()
        fill_normal(noise, sent.to(device, non_blocking=True))
        return noise
    generator = torch.Generator(device)
    for array, seed in zip(noise, seeds, strict=True):
        array.normal_(generator=generator.manual_seed(seed))
    return noise


def shuffled(count: int, key: int) -> NDArray[np.int64]:
    """A permutation. numpy keeps its raw bits the same across versions, but not its shuffles."""
    return np.argsort(np.random.Philox(key=key).random_raw(count), kind="stable")
