"""The velocity that a solver follows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from archspec_runtime.diffusion.conditions import Conditions, cfg_batch, paste_known_pixels
from archspec_runtime.diffusion.flow import Flow


class Velocity:
    """dz/dt = (x - z) / max(1 - t, `floor`), where x jumps at the times in `switches`."""

    def __init__(
        self,
        at: Callable[[Tensor, float], Tensor],
        floor: float = 0,
        switches: Sequence[float] = (),
        in_sigma: bool = False,
    ) -> None:
        self.at, self.floor, self.switches, self.in_sigma = at, floor, switches, in_sigma
        self._last: Tensor | None = None

    def __call__(self, z: Tensor, t: float) -> Tensor:
        """Without a floor, t = 1 gives 0 / 0. The velocity from just before stands for it."""
        if self._last is None or max(1 - t, self.floor) > 1e-6:
            self._last = self.at(z, t if self.floor else min(t, 1 - 1e-6))
        return self._last


class GuidedDenoiser:
    """A model under its process. `sample` has the fields of a spec's section of that name.

    `guide` is the weaker model of autoguidance (Karras et al., arXiv 2406.02507).
    """

    def __init__(self, model: nn.Module, process: Flow, sample: Any, guide: Any = None) -> None:
        self.model, self.process, self.sample = model, process, sample
        self.guide: GuidedDenoiser | None = guide
        self.input_specs, self.times = process.signature.input_specs, process.times(sample)
        guides_itself = "guidance" in process.sampling_scalars(sample, 0)
        can_drop = any(input_spec.droppable for input_spec in self.input_specs)
        self.has_cfg = sample.cfg != 1 and can_drop and not guides_itself

    def solve(
        self,
        solver: Callable[[Velocity, Tensor, Sequence[float]], Tensor],
        conditions: Conditions,
        noise: Tensor,
    ) -> Tensor:
        z = solver(self.velocity(conditions), (1 - self.times[0]) * noise, self.times)
        return paste_known_pixels(z, conditions, self.input_specs)

    def velocity(self, conditions: Conditions) -> Velocity:
        sample, ends = self.sample, []
        if self.has_cfg:
            ends += sample.cfg_interval
        if sample.internal:
            ends += sample.internal_interval
        if self.guide:
            ends += sample.autoguidance_interval
        both = cfg_batch(conditions, self.input_specs) if self.has_cfg else {}
        switches = sorted({end for end in ends if self.times[0] < end < 1})
        at = partial(self._at, conditions, both)
        return Velocity(at, sample.floor, switches, self.process.in_sigma)

    def _at(self, conditions: Conditions, both: Conditions, z: Tensor, t: float) -> Tensor:
        if self.uses_cfg(t):
            conditional, null = self.predicted(both, torch.cat([z, z]), t).chunk(2)
            x = null + self.sample.cfg * (conditional - null)
        else:
            x = conditional = self.predicted(conditions, z, t)
        if self.guide and within(t, self.sample.autoguidance_interval):
            [weaker] = self.guide.images(conditions, z, t, ["prediction"])
            x = x + (self.sample.autoguidance - 1) * (conditional - weaker)
        return (paste_known_pixels(x, conditions, self.input_specs) - z) / max(
            1 - t, self.sample.floor
        )

    def uses_cfg(self, t: float) -> bool:
        return self.has_cfg and within(t, self.sample.cfg_interval)

    def predicted(self, conditions: Conditions, z: Tensor, t: float) -> Tensor:
        """The clean image, moved away from the early prediction by internal guidance."""
        sample, names = self.sample, ["prediction"]
        if sample.internal and within(t, sample.internal_interval):
            names.append(sample.internal_output)
        x, *early = self.images(conditions, z, t, names)
        return x + sample.internal * (x - early[0]) if early else x

    def images(
        self, conditions: Conditions, z: Tensor, t: float, names: Sequence[str]
    ) -> list[Tensor]:
        """The clean image that each of these outputs stands for."""
        process, times = self.process, z.new_full((len(z),), t)
        given = process.sampling_scalars(self.sample, t)
        scalars = {name: torch.full_like(times, value) for name, value in given.items()}
        outputs = process.outputs(self.model, z, times, conditions, names, **scalars)
        return [process.clean(outputs[name], z, times) for name in names]


def within(t: float, interval: tuple[float, float]) -> bool:
    low, high = interval
    return t < high and (t > low or low == 0)
