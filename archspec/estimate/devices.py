"""What a device holds and how fast it is: a known GPU, one given by its figures, or this CPU."""

import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from archspec.launch import cores, ranks_on_node
from archspec.spec.diagnostics import InputError

GIB = 2**30


@dataclass(frozen=True)
class Device:
    """The rates are the maker's, for dense products. `timing.py` has the shares that are met."""

    name: str
    memory: float  # GiB
    tflops: float  # in bf16, or 0 where the hardware lacks it
    bandwidth: float  # GB/s, of its memory
    fp32_tflops: float
    link: float = 25  # GB/s to another device, one way
    is_gpu: bool = True

    @property
    def usable_bytes(self) -> float:
        """Bytes to plan for. The rest is for the driver, fragmentation and the estimate's error."""
        return GIB * (0.88 * self.memory - 0.75 if self.is_gpu else 0.6 * self.memory)

    @property
    def workspace(self) -> int:
        """The bytes that cuBLAS keeps."""
        return 2**25 * self.is_gpu

    def peak_flops(self, itemsize: int) -> float:
        return 1e12 * ((itemsize < 4 and self.tflops) or self.fp32_tflops)


GPUS = {
    gpu.name: gpu
    for gpu in (
        Device("h100", 80, 989, 3350, 67, link=450),
        Device("h100-pcie", 80, 756, 2000, 51, link=64),
        Device("h100-nvl", 94, 835, 3900, 60, link=64),
        Device("h200", 140, 989, 4800, 67, link=450),
        Device("h200-nvl", 140, 835, 4800, 60, link=64),
        Device("b200", 179, 2250, 7700, 75, link=900),
        Device("a100", 80, 312, 2039, 19.5, link=300),
        Device("a100-40gb", 40, 312, 1555, 19.5, link=300),
        Device("l40s", 45, 362, 864, 92),
        Device("l4", 22, 121, 300, 30),
        Device("rtx3090", 24, 71, 936, 36),
        Device("rtx4090", 24, 165, 1008, 83),
        Device("rtx5090", 32, 210, 1792, 105, link=50),
    )
}
_NEEDED = ("memory", "tflops", "bandwidth")
_FIGURES = (*_NEEDED, "fp32_tflops", "link")
_SIZE = re.compile(r"^(?:memory=)?([\d.]+) *g(?:i?b)?$")  # a card that is sold as 24 GB has 24 GiB


def main_memory() -> int:
    """In bytes: the machine's, or a container's limit."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


def this_cpu(has_bf16: bool = True) -> Device:
    """A rank's share of it, at the rates of a server's core with AVX-512."""
    ranks = ranks_on_node()
    own, memory = max(1, cores() // ranks), main_memory() / GIB / ranks
    return Device("cpu", memory, 0.7 * own * has_bf16, 25 * own, 0.2 * own, 2, is_gpu=False)


def gpu_by_name(product: str) -> Device | None:
    """The GPU that a driver's name stands for, as in `NVIDIA A100-SXM4-40GB`."""
    words = set(product.lower().replace("rtx ", "rtx").replace("-", " ").split())
    known = [gpu for gpu in GPUS.values() if words >= set(gpu.name.split("-"))]
    return max(known, key=lambda gpu: len(gpu.name), default=None)


def parse_device(text: str) -> Device:
    """From `h100`, `cpu`, `24GB`, `h100,memory=40` or `memory=24,tflops=165,bandwidth=1008`."""
    hint = f"choose cpu, {', '.join(GPUS)}; or give its memory, as in 24GB. For times of "
    hint += "its own, add bf16 TFLOP/s and GB/s: memory=24,tflops=165,bandwidth=1008"
    parts = [_SIZE.sub(r"memory=\1", part.strip()) for part in text.lower().split(",")]
    name, figures = "" if "=" in parts[0] else parts.pop(0), {}
    name = f"rtx{name}" if f"rtx{name}" in GPUS else name
    for key, _, value in (part.partition("=") for part in parts):
        with suppress(ValueError):
            figures[key] = float(value)
        if key not in _FIGURES or not 1e-6 < figures.get(key, 0) < math.inf:
            message = f"`{key}` is not one of {', '.join(_FIGURES)} with a number above 0"
            raise InputError(f"{message}\n  hint: {hint}")
    if name in GPUS or name == "cpu":
        device = GPUS.get(name) or this_cpu()
    elif name or not figures:
        raise InputError(f"the device `{name}` is not known\n  hint: {hint}")
    elif figures.keys() == {"memory"}:  # to ask only whether a model fits
        device = min(GPUS.values(), key=lambda gpu: abs(gpu.memory - figures["memory"]))
        device = replace(device, name=f"GPU as fast as {device.name}")
    elif missing := [key for key in _NEEDED if key not in figures]:
        raise InputError(f"the device lacks its `{missing[0]}`\n  hint: {hint}")
    else:
        device = Device("GPU", 0, 0, 0, fp32_tflops=figures["tflops"] / 8)
    return replace(device, **figures)  # type: ignore[arg-type]
