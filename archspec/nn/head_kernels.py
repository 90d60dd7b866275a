"""The norm and the rotation of q and k in Triton: one pass over them, forward and backward.

The plain twin is `attention._Heads.split`. Here q and k stay in the order (B, N, heads, C), so
attention's result needs no copy to join its heads. Every sum has a fixed order.

Inductor copies these kernels' source, where only `triton` and `tl` are known.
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

_TILE = 1024  # values in a program's (rows, half of the channels) tile
_TILES = 4  # for each program of the backward pass, which then sums the gains' gradients once


def use_head_kernels(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, _Heads) and layer.kv_heads == layer.heads:
            parts = type(layer).split, type(layer.q_norm), type(layer.k_norm), type(layer.rope)
            if parts == (_Heads.split, RMSNorm, RMSNorm, Rope):
                layer.split = partial(split, layer)  # type: ignore[method-assign]


def split(layer: Any, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    qkv = qkv.contiguous().unflatten(-1, (3, layer.heads, -1))
    tables = layer.q_norm.weight, layer.k_norm.weight, layer.rope.cos, layer.rope.sin
    q, k, v = (x.transpose(1, 2) for x in _Split.apply(qkv, *tables, layer.q_norm.eps))
    return q, k, v


@triton.jit
def _places(
    tile: tl.tensor, rows: tl.tensor,
    TOKENS: tl.constexpr, HEADS: tl.constexpr, HALF: tl.constexpr,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """A row is one head of one token. Where its first half lies in q, in qkv and in the angles."""
    row, channel = tile * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, CHANNELS)[None, :]
    token = row // HEADS
    alone = row.to(tl.int64) * (2 * HALF) + channel
    joined = alone + token.to(tl.int64) * (4 * HEADS * HALF)
    return alone, joined, token % TOKENS * HALF + channel, (row < rows) & (channel < HALF)


@triton.jit
def _halves(at: tl.tensor, is_at: tl.tensor, HALF: tl.constexpr) -> tuple[tl.tensor, ...]:
    return tl.load(at, is_at, 0).to(tl.float32), tl.load(at + HALF, is_at, 0).to(tl.float32)


@triton.jit
def _normed(
    at: tl.tensor, is_at: tl.tensor, EPS: tl.constexpr, HALF: tl.constexpr
) -> tuple[tl.tensor, ...]:
    a, b = _halves(at, is_at, HALF)
    scale = tl.rsqrt(tl.sum(a * a + b * b, 1) / (2 * HALF) + EPS)[:, None]
    return a * scale, b * scale, scale


@triton.jit
def forward_kernel(
    qkv: tl.tensor, q_gain: tl.tensor, k_gain: tl.tensor, cos: tl.tensor, sin: tl.tensor,
    q: tl.tensor, k: tl.tensor, rows: tl.tensor, EPS: tl.constexpr,
    TOKENS: tl.constexpr, HEADS: tl.constexpr, HALF: tl.constexpr,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    alone, joined, angle, is_at = _places(
        tl.program_id(0), rows, TOKENS, HEADS, HALF, ROWS, CHANNELS
    )
    channel = tl.arange(0, CHANNELS)[None, :]
    c, s = tl.load(cos + angle, is_at, 0), tl.load(sin + angle, is_at, 0)
    for part in tl.static_range(2):
        gain_a, gain_b = _halves((k_gain if part else q_gain) + channel, channel < HALF, HALF)
        a, b, _ = _normed(qkv + joined + part * 2 * HEADS * HALF, is_at, EPS, HALF)
        a, b, out = a * gain_a, b * gain_b, (k if part else q) + alone
        tl.store(out, a * c - b * s, is_at)
        tl.store(out + HALF, b * c + a * s, is_at)


@triton.jit
def _back(
    x: tl.tensor, gain: tl.tensor, d_out: tl.tensor, d_x: tl.tensor,
    c: tl.tensor, s: tl.tensor, is_at: tl.tensor,
    EPS: tl.constexpr, HALF: tl.constexpr, CHANNELS: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """With n = x scale, d x = scale (d n - n mean(n d n)). Gives the terms of d gain."""
    channel = tl.arange(0, CHANNELS)[None, :]
    gain_a, gain_b = _halves(gain + channel, channel < HALF, HALF)
    a, b, scale = _normed(x, is_at, EPS, HALF)
    d_a, d_b = _halves(d_out, is_at, HALF)
    d_a, d_b = d_a * c + d_b * s, d_b * c - d_a * s
    term_a, term_b = d_a * a, d_b * b
    mean = tl.sum(term_a * gain_a + term_b * gain_b, 1)[:, None] / (2 * HALF)
    tl.store(d_x, scale * (d_a * gain_a - a * mean), is_at)
    tl.store(d_x + HALF, scale * (d_b * gain_b - b * mean), is_at)
    return term_a, term_b


@triton.jit
def backward_kernel(
    qkv: tl.tensor, q_gain: tl.tensor, k_gain: tl.tensor, cos: tl.tensor, sin: tl.tensor,
    d_q: tl.tensor, d_k: tl.tensor, d_v: tl.tensor, d_qkv: tl.tensor, d_gains: tl.tensor,
    rows: tl.tensor, EPS: tl.constexpr, TILES: tl.constexpr,
    TOKENS: tl.constexpr, HEADS: tl.constexpr, HALF: tl.constexpr,
    ROWS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    q_a = tl.zeros([ROWS, CHANNELS], tl.float32)
    q_b, k_a, k_b = q_a, q_a, q_a
    for tile in range(TILES):
        alone, at, angle, is_at = _places(
            tl.program_id(0) * TILES + tile, rows, TOKENS, HEADS, HALF, ROWS, CHANNELS
        )
        c, s = tl.load(cos + angle, is_at, 0), tl.load(sin + angle, is_at, 0)
        a, b = _back(qkv + at, q_gain, d_q + alone, d_qkv + at, c, s, is_at, EPS, HALF, CHANNELS)
        q_a, q_b, at = q_a + a, q_b + b, at + 2 * HEADS * HALF
        a, b = _back(qkv + at, k_gain, d_k + alone, d_qkv + at, c, s, is_at, EPS, HALF, CHANNELS)
        k_a, k_b, at = k_a + a, k_b + b, at + 2 * HEADS * HALF
        a, b = _halves(d_v + alone, is_at, HALF)
        tl.store(d_qkv + at, a, is_at)
        tl.store(d_qkv + at + HALF, b, is_at)
    channel = tl.arange(0, CHANNELS)
    sums = d_gains + tl.program_id(0) * (4 * HALF) + channel
    tl.store(sums, tl.sum(q_a, 0), channel < HALF)
    tl.store(sums + HALF, tl.sum(q_b, 0), channel < HALF)
    tl.store(sums + 2 * HALF, tl.sum(k_a, 0), channel < HALF)
    tl.store(sums + 3 * HALF, tl.sum(k_b, 0), channel < HALF)


def tiling(tokens: int, heads: int, width: int) -> dict[str, int]:
    channels = 1 << (width // 2 - 1).bit_length()
    rows = max(1, _TILE // channels)
    return dict(TOKENS=tokens, HEADS=heads, HALF=width // 2, ROWS=rows, CHANNELS=channels)  # noqa: C408


class _Split(torch.autograd.Function):
    """v passes through as a view, so that one kernel writes all of qkv's gradient."""

    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, q_gain: Tensor, k_gain: Tensor, cos: Tensor, sin: Tensor, eps: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        batch, tokens, _, heads, width = qkv.shape
        rows, tile = batch * tokens * heads, tiling(tokens, heads, width)
        q, k = (qkv.new_empty(batch, tokens, heads, width) for _ in range(2))
        programs = -(-rows // tile["ROWS"])
        forward_kernel[programs,](qkv, q_gain, k_gain, cos, sin, q, k, rows, eps, **tile)
        ctx.save_for_backward(qkv, q_gain, k_gain, cos, sin)
        ctx.eps = eps
        return q, k, qkv[:, :, 2]

    @staticmethod
    def backward(ctx: Any, d_q: Tensor, d_k: Tensor, d_v: Tensor) -> tuple[Tensor | None, ...]:
        qkv, *tables = ctx.saved_tensors
        batch, tokens, _, heads, width = qkv.shape
        rows, tile = batch * tokens * heads, tiling(tokens, heads, width)
        programs = -(-rows // (_TILES * tile["ROWS"]))
        d_qkv = torch.empty_like(qkv)
        d_gains = qkv.new_empty(programs, 2, width, dtype=torch.float32)
        given = d_q.contiguous(), d_k.contiguous(), d_v.contiguous()
        backward_kernel[programs,](
            qkv, *tables, *given, d_qkv, d_gains, rows, ctx.eps, _TILES, **tile
        )
        return d_qkv, *d_gains.sum(0), None, None, None
