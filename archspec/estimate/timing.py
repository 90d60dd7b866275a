"""From work to seconds. Every constant of the time's model is here."""

from dataclasses import dataclass, replace
from operator import add

from archspec.estimate.devices import Device

BACKWARD = 2  # a backward pass, in forward passes
COMPILE_SECONDS = 8.0  # for one kind of block, with a cold cache

# The shares of a device's rates that a model's kernels reach.
_PRODUCTS = 0.68
_ATTENTION = 0.25
_MEMORY = 0.9
_LAUNCH_SECONDS = 15e-6  # of the host, for each kernel on a GPU
_REPLAY_SECONDS = 1.5e-6  # of a GPU, for each kernel in a CUDA graph
_CALL_SECONDS = 5e-6  # for each on a CPU


@dataclass(frozen=True)
class Work:
    macs: float = 0  # outside attention
    attention_macs: float = 0
    traffic: float = 0  # bytes, in kernels that are bound by memory
    launches: float = 0

    def __add__(self, other: Work) -> Work:
        return Work(*map(add, vars(self).values(), vars(other).values(), strict=True))

    def __mul__(self, times: float) -> Work:
        return Work(*(times * each for each in vars(self).values()))

    def on(self, images: float) -> Work:
        """A batch takes as many launches as one image."""
        return replace(self * images, launches=self.launches)

    def seconds(self, device: Device, itemsize: int, uses_cuda_graph: bool = False) -> float:
        """A GPU works while the host queues kernels, so the slower of the two sets the pace."""
        busy = self._busy_seconds(device, itemsize)
        if device.is_gpu and not uses_cuda_graph:
            return max(busy, self.launches * _LAUNCH_SECONDS)
        return busy + self.launches * (_REPLAY_SECONDS if uses_cuda_graph else _CALL_SECONDS)

    def waits_for_host(self, device: Device, itemsize: int) -> bool:
        """With a margin, since a host may be slow or busy."""
        host = self.launches * _LAUNCH_SECONDS
        return device.is_gpu and 2 * host > self._busy_seconds(device, itemsize)

    def _busy_seconds(self, device: Device, itemsize: int) -> float:
        macs = self.macs / _PRODUCTS + self.attention_macs / _ATTENTION
        moving = self.traffic / (_MEMORY * 1e9 * device.bandwidth)
        return 2 * macs / device.peak_flops(itemsize) + moving
