from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
}


class DropPath(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.p:
            return x
        # In float32, since bf16 would round 1 / (1 - p) the same way at every step.
        ones = x.new_ones(x.shape[0], *[1] * (x.ndim - 1), dtype=torch.float32)
        return (x * F.dropout(ones, self.p)).to(x.dtype)


def glu(x: Tensor, activation: str) -> Tensor:
    gate, value = x.chunk(2, dim=-1)
    return ACTIVATIONS[activation](gate) * value


def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """`torch.lerp` refuses the mixed dtypes that autocast makes."""
    return x + weight * (y - x)


def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """`shift` and `scale` are each a vector for the whole image, or one for each token."""
    shift, scale = (part[:, None] if part.ndim == 2 else part for part in (shift, scale))
    return x + (x * scale + shift)  # 1 + scale would round a small scale away in bf16


def expand_to_batch(weight: Tensor, x: Tensor) -> Tensor:
    """`weight` as a view for each image of `x`, so that its gradient is summed image by image.

    A CPU then keeps each sum's terms in its cache, and shares the loop with those of `modulate`.
    """
    return weight.expand(x.shape[0], *[1] * (x.ndim - 2), -1)
