"""The norm and the rotation of q and k: one pass over them, forward and backward.

The plain twin is `attention._Heads.split`. Here q and k stay in the order (B, N, heads, C), so
attention's result needs no copy to join its heads.
"""

from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from archspec.nn.attention import _Heads
from archspec.nn.norms import RMSNorm
from archspec.nn.rope import Rope
from archspec_runtime.system.kernels.launching import (
    Tiling,
    has_tangent,
    launch,
    load_float,
    opaque_op,
)

FORWARD, BACKWARD = Tiling(values=1024, programs=2**15), Tiling(values=1024, programs=2048)


def use_head_kernels(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, _Heads) and layer.kv_heads == layer.heads:
            parts = type(layer).split, type(layer.q_norm), type(layer.k_norm), type(layer.rope)
            if parts == (_Heads.split, RMSNorm, RMSNorm, Rope):
                layer.split = partial(split, layer)  # type: ignore[method-assign]


def split(layer: Any, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    if has_tangent(qkv):
        return _Heads.split(layer, qkv)
    tables = layer.q_norm.weight, layer.k_norm.weight, layer.rope.cos, layer.rope.sin
    q, k, v = (x.transpose(1, 2) for x in heads(qkv, None, *tables, layer.q_norm.eps))
    return q, k, v


@torch.compiler.allow_in_graph
def heads(qkv: Tensor, bias: Tensor | None, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    """`qkv` has had `bias` added, which gets its gradient here."""
    return _Split.apply(qkv.contiguous(), bias, *others)


class _Split(torch.autograd.Function):
    """v passes through as a view, so that one kernel writes all of qkv's gradient."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
        _, *tables, ctx.eps = others
        ctx.save_for_backward(qkv, *tables)
        q, k = _forward(qkv, tables, ctx.eps)
        return q, k, qkv.view(*q.shape[:2], 3, *q.shape[2:])[:, :, 2]

    @staticmethod
    def backward(ctx: Any, *d_parts: Tensor) -> tuple[Tensor | None, ...]:
        qkv, *tables = ctx.saved_tensors
        d_qkv, sums = _backward(qkv, tables, [d.contiguous() for d in d_parts], ctx.eps)
        d_bias, d_gains = sums.sum(0).split([3, 2])
        d_bias = d_bias.flatten() if ctx.needs_input_grad[1] else None
        return d_qkv, d_bias, *d_gains.sum(1), None, None, None


@opaque_op
def _forward(qkv: Tensor, tables: list[Tensor], eps: float) -> list[Tensor]:
    (batch, tokens, _), width = qkv.shape, len(tables[0])
    qk = qkv[..., : qkv.shape[2] // 3 * 2].unflatten(2, (2, -1, width))
    count = qk.shape[3]
    q, k = (qkv.new_empty(batch, tokens, count, width) for _ in range(2))
    programs, tile = FORWARD.cut(batch * tokens, width // 2, count)
    sizes = batch * tokens, eps, tokens, count, width // 2
    launch(heads_forward, (count, programs), qk, *tables, q, k, *sizes, **tile)
    return [q, k]


@opaque_op
def _backward(qkv: Tensor, tables: list[Tensor], d_parts: list[Tensor], eps: float) -> list[Tensor]:
    """d qkv, and partial sums for the bias of q, k and v and for the two gains."""
    batch, tokens, count, width = d_parts[0].shape
    programs, tile = BACKWARD.cut(batch * tokens, width // 2, 3 * count)
    d_qkv = torch.empty_like(qkv)
    sums = qkv.new_empty(programs, 5, count, width, dtype=torch.float32)
    tensors = qkv[..., : 2 * count * width], *tables, *d_parts, d_qkv, sums
    sizes = batch * tokens, eps, tokens, count, width // 2
    launch(heads_backward, (3 * count, programs), *tensors, *sizes, **tile)
    return [d_qkv, sums]


@triton.jit
def _halves(at: tl.tensor, mask: tl.tensor, HALF: tl.constexpr) -> tuple[tl.tensor, ...]:
    return load_float(at, mask), load_float(at + HALF, mask)


@triton.jit
def _store(at: tl.tensor, a: tl.tensor, b: tl.tensor, mask: tl.tensor, HALF: tl.constexpr) -> None:
    tl.store(at, a, mask)
    tl.store(at + HALF, b, mask)


@triton.jit
def _normed(
    at: tl.tensor, mask: tl.tensor, EPS: tl.constexpr, HALF: tl.constexpr
) -> tuple[tl.tensor, ...]:
    a, b = _halves(at, mask, HALF)
    scale = tl.rsqrt(tl.sum(a * a + b * b, 1) / (2 * HALF) + EPS)[:, None]
    return a * scale, b * scale, scale


@triton.jit
def heads_forward(
    qk: tl.tensor, q_gain: tl.tensor, k_gain: tl.tensor, cos: tl.tensor, sin: tl.tensor,
    q: tl.tensor, k: tl.tensor, rows: tl.tensor,
    EPS: tl.constexpr, TOKENS: tl.constexpr, HEADS: tl.constexpr, HALF: tl.constexpr,
    TILES: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """A program has one head of some tokens."""
    channel, width = tl.arange(0, CHANNELS)[None, :], 2 * HEADS * HALF
    column = tl.program_id(0) * 2 * HALF + channel
    for tile in range(TILES):
        row = (tl.program_id(1) * TILES + tile) * ROWS + tl.arange(0, ROWS)[:, None]
        angle, mask = row % TOKENS * HALF + channel, (row < rows) & (channel < HALF)
        c, s, start = (
            load_float(cos + angle, mask),
            load_float(sin + angle, mask),
            row.to(tl.int64) * width,
        )
        for part in tl.static_range(2):
            gain_a, gain_b = _halves((k_gain if part else q_gain) + channel, channel < HALF, HALF)
            a, b, _ = _normed(qk + 3 * start + part * width + column, mask, EPS, HALF)
            a, b = a * gain_a, b * gain_b
            _store((k if part else q) + start + column, a * c - b * s, b * c + a * s, mask, HALF)


@triton.jit
def heads_backward(
    qk: tl.tensor, q_gain: tl.tensor, k_gain: tl.tensor, cos: tl.tensor, sin: tl.tensor,
    d_q: tl.tensor, d_k: tl.tensor, d_v: tl.tensor, d_qkv: tl.tensor, sums: tl.tensor,
    rows: tl.tensor,
    EPS: tl.constexpr, TOKENS: tl.constexpr, HEADS: tl.constexpr, HALF: tl.constexpr,
    TILES: tl.constexpr, ROWS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """A program has one head of q, k or v. With n = x scale, d x = scale (d n - n mean(n d n))."""
    channel, width = tl.arange(0, CHANNELS)[None, :], 2 * HEADS * HALF
    part, column = tl.program_id(0) // HEADS, tl.program_id(0) * 2 * HALF + channel
    d_out = d_q if part == 0 else d_k if part == 1 else d_v
    gain_a, gain_b = _halves((q_gain if part == 0 else k_gain) + channel, channel < HALF, HALF)
    bias_a = tl.zeros([ROWS, CHANNELS], tl.float32)
    bias_b, sum_a, sum_b = bias_a, bias_a, bias_a
    for tile in range(TILES):
        row = (tl.program_id(1) * TILES + tile) * ROWS + tl.arange(0, ROWS)[:, None]
        start, mask = row.to(tl.int64) * width, (row < rows) & (channel < HALF)
        d_a, d_b = _halves(d_out + start + column - part * width, mask, HALF)
        if part < 2:
            angle = row % TOKENS * HALF + channel
            c, s = load_float(cos + angle, mask), load_float(sin + angle, mask)
            a, b, scale = _normed(qk + 3 * start + column, mask, EPS, HALF)
            d_a, d_b = d_a * c + d_b * s, d_b * c - d_a * s
            sum_a, sum_b = sum_a + d_a * a, sum_b + d_b * b
            d_a, d_b = d_a * gain_a, d_b * gain_b
            mean = tl.sum(d_a * a + d_b * b, 1)[:, None] / (2 * HALF)
            d_a, d_b = scale * (d_a - a * mean), scale * (d_b - b * mean)
        _store(d_qkv + 3 * start + column, d_a, d_b, mask, HALF)
        bias_a, bias_b = bias_a + d_a, bias_b + d_b
    own, is_own = sums + tl.program_id(1) * 5 * width + column, channel < HALF
    _store(own, tl.sum(bias_a, 0)[None, :], tl.sum(bias_b, 0)[None, :], is_own, HALF)
    if part < 2:
        _store(own + 3 * width, tl.sum(sum_a, 0)[None, :], tl.sum(sum_b, 0)[None, :], is_own, HALF)
