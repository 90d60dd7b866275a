"""A step of the residual stream: y = x + gate branch, and then norm(y) gain + offset.

Either half may be absent. Inductor makes one pass of the forward direction by itself. Backward,
it would need three, since the norm sums along a token and the gradients of the gain, the offset,
the gate and the branch's bias sum across tokens. This kernel needs one.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from archspec_runtime.system.kernels.launching import Tiling, launch, load_float, opaque_op

WIDEST = 4096  # a token must fit in a program's registers
TILING = Tiling(values=2048, programs=512)


class Norm(NamedTuple):
    weight: Tensor | None
    bias: Tensor | None
    eps: float
    is_centred: bool


def step(
    branch: Tensor | None,
    bias: Tensor | None,
    x: Tensor,
    gate: Tensor | None,
    norm: tuple[Any, ...] | None = None,
    modulation: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor | None]:
    """y and its norm. `branch` has had `bias` added, which gets its gradient here."""
    gain = offset = None
    eps, is_centred = 0.0, False
    if norm:
        weight, offset, eps, is_centred = Norm(*norm)
        shift, scale = modulation or x.new_zeros(2, 1, 1)
        factor = 1 + scale.float()
        gain = factor if weight is None else factor * weight
        offset = shift.float() if offset is None else shift + factor * offset
        gain, offset = (vector.expand(len(x), x.shape[2]) for vector in (gain, offset))
    return _Step.apply(branch, bias, x, gate, gain, offset, eps, is_centred)


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor | None]:
        branch, _, x, gate, gain, offset, ctx.eps, ctx.is_centred = arguments
        ctx.save_for_backward(x, branch, gate, gain)
        ctx.set_materialize_grads(False)
        y = x.clone() if branch is None else x + (branch if gate is None else gate * branch)
        if gain is None:
            return y, None
        norm = F.layer_norm if ctx.is_centred else F.rms_norm
        unit = norm(y.float(), y.shape[2:], eps=ctx.eps)
        return y, (unit * gain[:, None] + offset[:, None]).to(y.dtype)

    @staticmethod
    def backward(ctx: Any, d_y: Tensor | None, d_normed: Tensor | None) -> tuple[Any, ...]:
        x, branch, gate, gain = ctx.saved_tensors
        if d_normed is None:
            x = gain = None
        given = [v if v is None else v.contiguous() for v in (x, branch, gate, gain, d_y, d_normed)]
        sums, *written = _backward(*given, ctx.eps, ctx.is_centred)
        d_x = d_y if d_normed is None else written[0]
        terms = iter(sums.sum(1).unbind(1))
        d_gain, d_offset = (None, None) if gain is None else (next(terms), next(terms))
        d_bias = None if branch is None else next(terms).sum(0)
        d_branch, d_gate = (d_x, None) if gate is None else (written[-1], next(terms)[:, None])
        gradients = d_branch, d_bias, d_x, d_gate, d_gain, d_offset, None, None
        pairs = zip(gradients, ctx.needs_input_grad, strict=True)
        return tuple(gradient if is_needed else None for gradient, is_needed in pairs)


@opaque_op
def _backward(
    x: Tensor | None, branch: Tensor | None, gate: Tensor | None, gain: Tensor | None,
    d_y: Tensor | None, d_normed: Tensor | None, eps: float, is_centred: bool,
) -> list[Tensor]:  # fmt: skip
    """Partial sums for each image; then d x if there is a norm, and d branch if there is a gate."""
    like = d_y if d_normed is None else d_normed
    assert like is not None
    batch, tokens, width = like.shape
    programs, tile = TILING.cut(tokens, width, batch)
    count = 2 * (gain is not None) + (branch is not None) + (gate is not None)
    sums = like.new_empty(batch, programs, count, width, dtype=torch.float32)
    d_x = None if gain is None else torch.empty_like(like)
    d_branch = None if gate is None or branch is None else torch.empty_like(branch)
    tensors = sums, x, branch, gate, gain, d_y, d_normed, d_x, d_branch
    launch(
        stream_backward, (batch, programs), *tensors, eps, is_centred, count, tokens, width, **tile
    )
    return [result for result in (sums, d_x, d_branch) if result is not None]


@triton.jit
def stream_backward(
    sums: tl.tensor, x: tl.tensor, branch: tl.tensor, gate: tl.tensor, gain: tl.tensor,
    d_y: tl.tensor, d_normed: tl.tensor, d_x: tl.tensor, d_branch: tl.tensor,
    EPS: tl.constexpr, IS_CENTRED: tl.constexpr, SUMS: tl.constexpr,
    TOKENS: tl.constexpr, WIDTH: tl.constexpr,
    TILES: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """With n = y scale, d y = scale (d n - n mean(n d n)). y is made again, and was not kept."""
    image, part, channel = tl.program_id(0).to(tl.int64), tl.program_id(1), tl.arange(0, CHANNELS)
    is_channel = channel < WIDTH
    if gate is not None:
        gates = load_float(gate + image * WIDTH + channel, is_channel)
    if gain is not None:
        gains = load_float(gain + image * WIDTH + channel, is_channel)
    d_gain = tl.zeros([CHANNELS], tl.float32)
    d_offset, d_bias, d_gate = d_gain, d_gain, d_gain
    for tile in range(TILES):
        token = (part * TILES + tile) * ROWS + tl.arange(0, ROWS)[:, None]
        at, mask = (image * TOKENS + token) * WIDTH + channel, (token < TOKENS) & is_channel
        d = tl.zeros([ROWS, CHANNELS], tl.float32)
        if d_y is not None:
            d = load_float(d_y + at, mask)
        if branch is not None:
            h = load_float(branch + at, mask)
        if gain is not None:
            y, d_n = load_float(x + at, mask), load_float(d_normed + at, mask)
            if gate is not None:
                y += gates * h
            elif branch is not None:
                y += h
            if IS_CENTRED:
                y = tl.where(mask, y - tl.sum(y, 1)[:, None] / WIDTH, 0)
            scale = tl.rsqrt(tl.sum(y * y, 1) / WIDTH + EPS)[:, None]
            n = y * scale
            d_gain, d_offset = d_gain + tl.sum(d_n * n, 0), d_offset + tl.sum(d_n, 0)
            d_n *= gains
            if IS_CENTRED:
                d_n = tl.where(mask, d_n - tl.sum(d_n, 1)[:, None] / WIDTH, 0)
            d += scale * (d_n - n * tl.sum(n * d_n, 1)[:, None] / WIDTH)
            tl.store(d_x + at, d, mask)
        if gate is not None:
            d_gate += tl.sum(d * h, 0)
            d *= gates
            tl.store(d_branch + at, d, mask)
        if branch is not None:
            d_bias += tl.sum(d, 0)
    own = sums + (image * tl.num_programs(1) + part) * SUMS * WIDTH + channel
    if gain is not None:
        tl.store(own, d_gain, is_channel)
        tl.store(own + WIDTH, d_offset, is_channel)
        own += 2 * WIDTH
    if branch is not None:
        tl.store(own, d_bias, is_channel)
    if gate is not None:
        tl.store(own + WIDTH, d_gate, is_channel)
