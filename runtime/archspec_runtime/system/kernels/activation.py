"""An activation or a GLU, whose backward pass also sums the gradient of the bias before it."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from archspec.nn.pointwise import ACTIVATIONS, glu
from archspec_runtime.system.kernels.launching import Tiling, launch, load_float, opaque_op

TILING = Tiling(values=2048, programs=1024)
_CHANNELS = 256  # of a program


def activate(x: Tensor, bias: Tensor | None, kind: str, is_gated: bool) -> Tensor:
    """`x` has had `bias` added, which gets its gradient here."""
    return _Activate.apply(x, bias, kind, is_gated)


class _Activate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor | None, kind: str, is_gated: bool) -> Tensor:
        ctx.save_for_backward(x)
        ctx.options = kind, is_gated
        return glu(x, kind) if is_gated else ACTIVATIONS[kind](x)

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        d_x, sums = _backward(ctx.saved_tensors[0].contiguous(), d_out.contiguous(), *ctx.options)
        return d_x, sums.sum(0) if ctx.needs_input_grad[1] else None, None, None


@opaque_op
def _backward(x: Tensor, d_out: Tensor, kind: str, is_gated: bool) -> list[Tensor]:
    rows, width = d_out.shape[:-1].numel(), d_out.shape[-1]
    columns = triton.cdiv(width, _CHANNELS)
    programs, tile = TILING.cut(rows, min(width, _CHANNELS), columns)
    d_x, sums = torch.empty_like(x), x.new_empty(programs, x.shape[-1], dtype=torch.float32)
    tensors = x, d_out, d_x, sums
    launch(activation_backward, (columns, programs), *tensors, rows, kind, is_gated, width, **tile)
    return [d_x, sums]


@triton.jit
def _factor(x: tl.tensor, KIND: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Each activation is x f(x). Gives f and its derivative."""
    if KIND == "silu":
        f = tl.sigmoid(x)
        slope = f * (1 - f)
    elif KIND == "gelu_tanh":  # (1 + tanh u) / 2 = sigmoid(2 u), and 2 sqrt(2 / pi) = 1.59577
        f = tl.sigmoid(1.5957691216 * x * (1 + 0.044715 * x * x))
        slope = f * (1 - f) * 1.5957691216 * (1 + 3 * 0.044715 * x * x)
    elif KIND == "gelu":  # the normal distribution, and its density
        f = 0.5 + 0.5 * tl.erf(0.7071067812 * x)
        slope = 0.3989422804 * tl.exp(-0.5 * x * x)
    else:
        tl.static_assert(KIND == "relu")
        f = (x > 0).to(tl.float32)
        slope = tl.zeros_like(x)
    return f, slope


@triton.jit
def activation_backward(
    x: tl.tensor, d_out: tl.tensor, d_x: tl.tensor, sums: tl.tensor, rows: tl.tensor,
    KIND: tl.constexpr, IS_GATED: tl.constexpr, WIDTH: tl.constexpr,
    TILES: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    part, channel = tl.program_id(1), tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    stride = 2 * WIDTH if IS_GATED else WIDTH
    first = tl.zeros([ROWS, CHANNELS], tl.float32)
    second = first
    for tile in range(TILES):
        row = ((part * TILES + tile) * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
        at, mask = row * stride + channel, (row < rows) & (channel < WIDTH)
        a, d = load_float(x + at, mask), load_float(d_out + row * WIDTH + channel, mask)
        f, slope = _factor(a, KIND)
        if IS_GATED:
            d_value = d * a * f
            d *= load_float(x + at + WIDTH, mask)
            tl.store(d_x + at + WIDTH, d_value, mask)
            second += d_value
        d *= f + a * slope
        tl.store(d_x + at, d, mask)
        first += d
    tl.store(sums + part * stride + channel, tl.sum(first, 0), channel < WIDTH)
    if IS_GATED:
        tl.store(sums + part * stride + WIDTH + channel, tl.sum(second, 0), channel < WIDTH)
