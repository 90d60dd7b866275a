"""Rectified flow, which every other process builds on.

All share the path from noise e (t = 0) to data x (t = 1): z = t x + (1 - t) e. Whatever a network
predicts is turned into a prediction of x, and losses, guidance and solvers work on that.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from archspec_runtime.diffusion.conditions import Conditions, Signature


def per_image(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


def noised(x: Tensor, noise: Tensor, t: Tensor) -> Tensor:
    return torch.lerp(noise, x, per_image(t))


def even_times(steps: int) -> list[float]:
    """As i / steps, so that a grid point such as 0.1 is exactly an interval's end."""
    return [step / steps for step in range(steps + 1)]


class Flow:
    """A process owns the draws, the network's inputs, the loss and what the output means.

    `train` and `sample` have the fields of a spec's sections of those names.
    """

    uniforms = 1  # how many random numbers `draw` takes for each example
    in_sigma = False  # whether Heun's method takes z / t along sigma, and not z along t

    def __init__(self, train: Any, signature: Signature) -> None:
        self.train, self.signature = train, signature

    # The network.

    def sigma(self, t: Tensor) -> Tensor:
        """The noise's standard deviation in z / t."""
        t = t.clamp(1e-6, 1 - 1e-6)
        return self.train.noise_scale * (1 - t) / t

    def scalars(self, t: Tensor) -> dict[str, Tensor]:
        """What a model's scalar inputs are: no span, and no guidance on the whole interval."""
        zero = torch.zeros_like(t)
        level = self.sigma(t).log() / 4
        guidance = {"guidance": zero, "guidance_start": zero + 1, "guidance_end": zero}
        return {"noise_level": level, "span": zero, **guidance}

    def outputs(
        self,
        model: nn.Module,
        z: Tensor,
        t: Tensor,
        conditions: Conditions,
        names: Sequence[str],
        **scalars: Tensor,
    ) -> dict[str, Tensor]:
        """The one way in which the runtime calls a model."""
        input_specs = self.signature.input_specs
        if any(input_spec.kind == "scalar" for input_spec in input_specs):
            scalars = self.scalars(t) | scalars
        values = [
            scalars[s.source] if s.kind == "scalar" else conditions[s.name] for s in input_specs
        ]
        return model(self.scaled(z, t), t, *values, outputs=names)

    def scaled(self, z: Tensor, t: Tensor) -> Tensor:
        """The image that the network reads."""
        return z

    def clean(self, output: Tensor, z: Tensor, t: Tensor) -> Tensor:
        """The x that an image output stands for, in float32."""
        output, t = output.float(), per_image(t)
        if self.train.predict == "v":
            return z + (1 - t) * output
        if self.train.predict == "noise":
            return (z - (1 - t) * output) / t.clamp_min(self.train.floor)
        return output

    # Training.

    def draw(self, uniforms: Tensor) -> dict[str, Tensor]:
        """`t` and any others, from (examples, `self.uniforms`) numbers in float64."""
        return {"t": self.time(uniforms[:, 0])}

    def time(self, uniform: Tensor) -> Tensor:
        train = self.train
        if train.times == "logit_normal":
            return (train.time_mean + train.time_std * torch.special.ndtri(uniform)).sigmoid()

        def cosine(shift: float) -> Tensor:  # HDiT (arXiv 2401.11605), after simple diffusion
            most, least = (math.atan(end * shift / train.sigma_data) for end in (1e3, 1e-3))
            return train.sigma_data / shift * torch.tan(most + uniform * (least - most))

        sigma = cosine(32 / max(self.signature.shape[1:])) ** (1 - uniform) * cosine(1) ** uniform
        return train.noise_scale / (train.noise_scale + sigma)

    def predict(
        self, model: nn.Module, z: Tensor, batch: Any, names: Sequence[str], images: Sequence[str]
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The named outputs for a batch, and the image that each of `images` should stand for."""
        outputs = self.outputs(model, z, batch.t, batch.conditions, names)
        return outputs, dict.fromkeys(images, batch.x)

    def divisor(self, t: Tensor) -> Tensor:
        """What a predicted image's error is divided by. Here that gives the velocity's."""
        return per_image(1 - t).clamp_min(self.train.floor)

    def reduce(self, values: Tensor) -> Tensor:
        """Each image's loss, from (images, values) of a term on an image output."""
        return values.mean(1)

    # Sampling.

    def times(self, sample: Any) -> list[float]:
        """The solver's grid, which ends at 1."""
        return even_times(int(sample.steps))

    def sampling_scalars(self, sample: Any, t: float) -> dict[str, float]:
        """For the step from t. With `guidance` among them, the model guides itself."""
        return {}
