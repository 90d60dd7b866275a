from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from archspec.nn.grid import Grid, as_planes, as_tokens

_WEIGHT_INITS: dict[str, Callable[[Tensor], Tensor]] = {
    "xavier": nn.init.xavier_uniform_,
    "normal": partial(nn.init.normal_, std=0.02),
    "truncated": partial(nn.init.trunc_normal_, std=0.02, a=-0.04, b=0.04),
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


class _Initialised:
    """Replaces the initialisation of a torch layer, unless `init` is "torch"."""

    init: str
    weight: Tensor
    bias: Any

    def reset_parameters(self) -> None:
        if not _initialise.get():
            return None
        if self.init == "torch":
            return super().reset_parameters()  # type: ignore[misc]
        _WEIGHT_INITS[self.init](self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


class Linear(_Initialised, nn.Linear):
    def __init__(self, in_width: int, width: int, bias: bool = True, init: str = "xavier") -> None:
        self.init = init
        super().__init__(in_width, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.bias is None or not (x.is_cpu and torch.compiler.is_compiling()):
            return F.linear(x, self.weight, self.bias)
        # The CPU's product is faster without a bias, which the next fused loop adds for free.
        product = F.linear(x, self.weight)
        return (product.float() + self.bias).to(product.dtype)


class Conv(_Initialised, nn.Conv2d):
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
        return as_tokens(super().forward(as_planes(x, self.grid)))
