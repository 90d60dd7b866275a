"""What the kernels share: how rows are dealt to programs, and how torch comes to know a kernel."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.autograd.forward_ad import unpack_dual


class Tiling(NamedTuple):
    """A kernel that sums over rows gives each program many, so that there are few partial sums."""

    values: int  # in a program's tile
    programs: int  # enough to fill a GPU
    warps: int = 4

    def cut(self, rows: int, channels: int, others: int) -> tuple[int, dict[str, int]]:
        """How many programs share these rows, given `others` such sets; and their constants."""
        channels = triton.next_power_of_2(channels)
        tile = max(1, self.values // channels)
        tiles = triton.cdiv(triton.cdiv(rows, tile), max(1, self.programs // others))
        warps = min(32, self.warps * max(1, channels // self.values))
        constants = {"TILES": tiles, "ROWS": tile, "CHANNELS": channels, "num_warps": warps}
        return triton.cdiv(rows, tile * tiles), constants


def opaque_op(function: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    """An op that the compiler calls as it is. `function` makes its results and calls `launch`."""
    name = f"archspec::{function.__module__.rpartition('.')[2]}{function.__name__}"
    op = torch.library.custom_op(name, function, mutates_args=())
    op.register_fake(function)
    return op


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """While the compiler traces an op, there are only shapes, and nothing is to be done."""
    if not is_fake(arguments[0]):
        kernel[grid](*arguments, **constants)


def has_tangent(x: Tensor) -> bool:
    """The kernels have no forward-mode derivative, which is only ever taken eagerly."""
    return not torch.compiler.is_compiling() and unpack_dual(x).tangent is not None


@triton.jit
def load_float(at: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(at, mask, 0).to(tl.float32)
