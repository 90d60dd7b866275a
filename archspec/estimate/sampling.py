"""The memory and time of drawing samples, and how many to draw at once."""

from dataclasses import dataclass

from archspec.estimate.auxiliary import encoder_bytes
from archspec.estimate.cuda_graphs import can_use_cuda_graph
from archspec.estimate.devices import Device
from archspec.estimate.profile import Profile, profile
from archspec.estimate.timing import Work
from archspec.graph.footprint import FLOAT, Mode
from archspec.graph.spec import Spec
from archspec.graph.types import numel

# The least and most values in the widest activation of a batch. A CPU's should stay in its cache,
# unless the weights do not: each batch then reads them anew, and a larger one shares that cost.
_ON_A_CPU, _ON_A_GPU = (2**22, 2**24), (2**27, 2**27)
_SOLVER_IMAGES = 12  # that a multistep solver and guidance hold for each sample


@dataclass(frozen=True)
class SamplingEstimate:
    spec: Spec
    device: Device
    mode: Mode

    def batch_size(self) -> int:
        """As many as keep the device busy, and fit it."""
        graph = self.spec.graph
        low, high = _ON_A_GPU if self.device.is_gpu else _ON_A_CPU
        busy = min(max(graph.cost.params // 4, low), high) // graph.max_activation_size
        fixed = self.peak_bytes(0)
        return max(
            1, min(busy, int((self.device.usable_bytes - fixed) / (self.peak_bytes(1) - fixed)))
        )

    def peak_bytes(self, images: int) -> int:
        """Guidance puts each image through the model twice in one batch."""
        spec = self.spec
        rows = 2 if spec.sample.cfg != 1 and spec.is_droppable and not spec.learns_guidance else 1
        given = FLOAT * sum(map(numel, spec.graph.inputs.values()))
        each = rows * (self._profile.peak + given) + _SOLVER_IMAGES * FLOAT * numel(spec.image)
        weights = self.mode.itemsize * spec.graph.cost.params + encoder_bytes(spec)[0]
        return int(self.device.workspace + weights + images * each)

    def pass_seconds(self, images: int) -> float:
        """One call of the model on so many."""
        return self._work(images).seconds(
            self.device, self.mode.itemsize, self.uses_cuda_graph(images)
        )

    def uses_cuda_graph(self, images: int) -> bool:
        """As a CUDA graph."""
        spec, device = self.spec, self.device
        is_waiting = self._work(images).waits_for_host(device, self.mode.itemsize)
        return is_waiting and can_use_cuda_graph(
            spec.graph, spec.sample, device, self.peak_bytes(images)
        )

    def _work(self, images: int) -> Work:
        weights = Work(traffic=self.mode.itemsize * self.spec.graph.cost.params)
        return self._profile.work.on(images) + weights

    @property
    def _profile(self) -> Profile:
        return profile(self.spec.graph, frozenset(self.spec.sampled_outputs), self.mode)
