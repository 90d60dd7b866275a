"""The velocity that a solver follows. It needs only torch, since exported files carry a copy."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from archspec_runtime.diffusion.flow import clean, outputs_of


class Velocity:
    """dz/dt = (x - z) / max(1 - t, `floor`), where x jumps at the times in `switches`."""

    def __init__(
        self,
        at: Callable[[Tensor, float], Tensor],
        floor: float = 0,
        switches: Sequence[float] = (),
    ) -> None:
        self.at, self.floor, self.switches = at, floor, switches
        self._last: Tensor | None = None

    def __call__(self, z: Tensor, t: float) -> Tensor:
        """Without a floor, t = 1 gives 0 / 0. The velocity from just before stands for it."""
        if self._last is None or max(1 - t, self.floor) > 1e-6:
            self._last = self.at(z, t if self.floor else min(t, 1 - 1e-6))
        return self._last


class Guided:
    """`sample` and `train` have the fields of a spec's sections of those names."""

    def __init__(self, model: nn.Module, sample: Any, train: Any, classes: int) -> None:
        self.model, self.sample, self.train, self.classes = model, sample, train, classes

    def velocity(self, labels: Tensor) -> Velocity:
        sample, ends = self.sample, []
        if sample.cfg != 1 and self.classes:
            ends += sample.cfg_interval
        if sample.internal:
            ends += sample.internal_interval
        return Velocity(partial(self._at, labels), sample.floor, sorted({*ends} - {0, 1}))

    def _at(self, labels: Tensor, z: Tensor, t: float) -> Tensor:
        if self.uses_cfg(t):
            both = torch.cat([labels, torch.full_like(labels, self.classes)])
            conditional, null = self.predicted(both, torch.cat([z, z]), t).chunk(2)
            x = null + self.sample.cfg * (conditional - null)
        else:
            x = self.predicted(labels, z, t)
        return (x - z) / max(1 - t, self.sample.floor)

    def uses_cfg(self, t: float) -> bool:
        return self.sample.cfg != 1 and self.classes > 0 and within(t, self.sample.cfg_interval)

    def predicted(self, labels: Tensor, z: Tensor, t: float) -> Tensor:
        """The clean image, moved away from the early prediction by internal guidance."""
        sample, times = self.sample, z.new_full((len(z),), t)
        names = ["prediction"]
        if sample.internal and within(t, sample.internal_interval):
            names.append(sample.internal_output)
        outputs = outputs_of(self.model, z, times, labels, names)
        x, *early = (clean(outputs[name], z, times, self.train) for name in names)
        return x + sample.internal * (x - early[0]) if early else x


def within(t: float, interval: tuple[float, float]) -> bool:
    low, high = interval
    return t < high and (t > low or low == 0)


def even_times(steps: int) -> list[float]:
    """As i / steps, so that a grid point such as 0.1 is exactly an interval's end."""
    return [step / steps for step in range(steps + 1)]
