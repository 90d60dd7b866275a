from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from archspec.nn.grid import Grid, as_nchw, as_tokens, depth_to_space, space_to_depth
from archspec.nn.pointwise import expand_to_batch

_WEIGHT_INITS: dict[str, Callable[[Tensor], Tensor]] = {
    "xavier": nn.init.xavier_uniform_,
    "normal": partial(nn.init.normal_, std=0.02),
    "truncated": partial(nn.init.trunc_normal_, std=0.02, a=-0.04, b=0.04),
    "lecun": partial(nn.init.kaiming_normal_, nonlinearity="linear"),
    "zero": nn.init.zeros_,
}
_initialise = ContextVar("initialise", default=True)


@contextmanager
def uninitialised() -> Iterator[None]:
    """Build layers whose weights are about to be loaded. Drawing a large model's takes seconds."""
    token = _initialise.set(False)
    try:
        yield
    finally:
        _initialise.reset(token)


class _Weighted:
    """A torch layer with our initialisation, unless `init` is "torch", and with options."""

    init: str
    weight: Tensor
    bias: Any
    _cached: tuple[Tensor, Any] | None = None

    def reset_parameters(self) -> None:
        if not _initialise.get():
            return None
        if self.init == "torch":
            return super().reset_parameters()  # type: ignore[misc]
        _WEIGHT_INITS[self.init](self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def effective_weights(self) -> tuple[Tensor, Any]:
        """The weight and the bias as the layer's options have them."""
        raise NotImplementedError

    def cache_weights(self) -> None:
        """For a layer whose weights and device will not change again."""
        self._cached = self.effective_weights()


class Linear(_Weighted, nn.Linear):
    input_zeros = 0  # set by a pass: how many channels to ignore at the end of the input
    output_zeros = 1, 0  # set by a pass: the output's equal parts, and how many zeros follow each

    def __init__(
        self,
        in_width: int,
        width: int,
        bias: bool = True,
        init: str = "xavier",
        init_scale: float = 1.0,
    ) -> None:
        self.init, self.init_scale = init, init_scale
        super().__init__(in_width, width, bias)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.init_scale != 1 and _initialise.get():
            self.weight.detach().mul_(self.init_scale)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self._cached or self.effective_weights()
        if bias is None or not (x.is_cpu and torch.compiler.is_compiling()):
            return F.linear(x, weight, bias)
        # The CPU's product is faster without a bias, which the next fused loop adds for free.
        product = F.linear(x, weight)
        return product + expand_to_batch(bias.to(product.dtype), product)

    def effective_weights(self) -> tuple[Tensor, Any]:
        weight = F.pad(self.weight, (0, self.input_zeros)) if self.input_zeros else self.weight
        parts, zeros = self.output_zeros
        if not zeros:
            return weight, self.bias
        weight = F.pad(weight.unflatten(0, (parts, -1)), (0, 0, 0, zeros)).flatten(0, 1)
        if self.bias is None:
            return weight, None
        return weight, F.pad(self.bias.view(parts, -1), (0, zeros)).flatten()


class Matmul(nn.Module):
    """By a flattened matrix for each image, or for each token."""

    def forward(self, x: Tensor, matrix: Tensor) -> Tensor:
        matrices = matrix.unflatten(-1, (x.shape[-1], -1))
        return x @ matrices if matrix.ndim < x.ndim else (x.unsqueeze(-2) @ matrices).squeeze(-2)


class CellMatmul(nn.Module):
    """By a flattened matrix for each token of `grid`, which stands for `cell` x `cell` of x's."""

    def __init__(self, grid: Grid, cell: int) -> None:
        super().__init__()
        self.grid, self.cell = grid, cell

    def forward(self, x: Tensor, matrix: Tensor) -> Tensor:
        cells = space_to_depth(x.unflatten(1, (self.grid[0] * self.cell, -1)), self.cell)
        product = cells.unflatten(-1, (self.cell**2, -1)) @ matrix.unflatten(-1, (x.shape[-1], -1))
        return depth_to_space(product.flatten(2), self.grid, self.cell).flatten(1, 2)


class Conv(_Weighted, nn.Conv2d):
    copies = 1  # set by a pass: each token of the input stands for a square of this side

    def __init__(
        self,
        in_width: int,
        width: int,
        grid: Grid,
        kernel: int = 3,
        stride: int = 1,
        groups: int = 1,
        bias: bool = True,
        init: str = "torch",
    ) -> None:
        self.init, self.grid = init, grid
        super().__init__(in_width, width, kernel, stride, kernel // 2, groups=groups, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        side, (rows, cols) = self.copies, self.grid
        planes, weights = (
            as_nchw(x, (rows // side, cols // side)),
            self._cached or self.effective_weights(),
        )
        options: dict[str, Any] = {"padding": self.padding, "groups": self.groups}
        if side == 1:
            return as_tokens(F.conv2d(planes, *weights, self.stride, **options))
        return as_tokens(F.conv_transpose2d(planes, *weights, side, **options))

    def effective_weights(self) -> tuple[Tensor, Any]:
        """Copying is a transposed convolution by a box of ones, and convolutions compose."""
        if self.copies == 1:
            return self.weight.contiguous(memory_format=torch.channels_last), self.bias
        taps = self.kernel_size[0]
        places = torch.arange(taps + self.copies - 1, device=self.weight.device)
        offsets = places + places[:taps, None] - (taps - 1)
        box = ((offsets >= 0) & (offsets < self.copies)).to(self.weight.dtype)
        summed = self.weight.flatten(2) @ torch.kron(box, box)
        kernel = summed.unflatten(0, (self.groups, -1)).transpose(1, 2).flatten(0, 1)
        return kernel.unflatten(2, (len(places), -1)), self.bias
