"""The path from noise e (t = 0) to data x (t = 1): z = t x + (1 - t) e.

Whatever a network predicts is turned into a prediction of x, and all else works on that.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def per_image(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


def noised(x: Tensor, noise: Tensor, t: Tensor) -> Tensor:
    return torch.lerp(noise, x, per_image(t))


def clean(output: Tensor, z: Tensor, t: Tensor, recipe: Any) -> Tensor:
    """The x that a network's output stands for, in float32. `recipe` is a `train:` section."""
    output, t = output.float(), per_image(t)
    if recipe.predict == "v":
        return z + (1 - t) * output
    if recipe.predict == "noise":
        return (z - (1 - t) * output) / t.clamp_min(recipe.floor)
    return output


def outputs_of(
    model: nn.Module, z: Tensor, t: Tensor, y: Tensor, names: Sequence[str]
) -> dict[str, Tensor]:
    """The one way in which the runtime calls a model."""
    return model(z, t, y, outputs=names)
