"""Sparse attention in Triton: each query reads its own keys, and no gathered copy is made.

Its plain twin is `attention.sparse`. The gradients of k and v are summed by atomic additions, so
their last bits differ from run to run.
"""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from archspec_runtime.system.kernels.launching import has_tangent, launch, opaque_op
from archspec_runtime.system.sparse_attention import after_prefix, sparse_attention_auto

_TILE = 4096  # values in a program's (queries, keys, channels) tile
_KEYS = 16  # at a time


def sparse(q: Tensor, k: Tensor, v: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """No gradient flows back from the logits, which only rank the keys."""
    if has_tangent(q):
        return sparse_attention_auto(q, k, v, keys)
    if prefix := k.shape[2] - q.shape[2]:
        # The kernels take a query for each token, so the prefix gets idle ones.
        keys = F.pad(after_prefix(keys, prefix), (0, 0, prefix, 0))
        mixed, logits = sparse(F.pad(q, (0, 0, prefix, 0)), k, v, keys)
        return mixed[:, :, prefix:], logits[:, :, prefix:, prefix:]
    q, k, v = (x.contiguous() for x in (q, k, v))
    mixed, logits = _Attend.apply(q, k, v, keys.expand(*q.shape[:3], -1).int().contiguous())
    return mixed, logits.detach()


@triton.jit
def _queries(rows: tensor, WIDTH: constexpr, QUERIES: constexpr, CHANNELS: constexpr) -> Any:
    """This program's rows among all images, heads and tokens; and their places in q."""
    row = tl.program_id(0).to(tl.int64) * QUERIES + tl.arange(0, QUERIES)
    channel = tl.arange(0, CHANNELS)[None, :]
    return row, row[:, None] * WIDTH + channel, (row < rows)[:, None] & (channel < WIDTH)


@triton.jit
def _keys(
    keys: tensor, row: tensor, rows: tensor, tokens: tensor, first: tensor,
    WIDTH: constexpr, COUNT: constexpr, KEYS: constexpr, CHANNELS: constexpr,
) -> Any:  # fmt: skip
    """The places of the next keys in `keys` and the logits, and of their channels in k and v."""
    slot = first + tl.arange(0, KEYS)[None, :]
    slots, is_slot = row[:, None] * COUNT + slot, (row < rows)[:, None] & (slot < COUNT)
    token = (row // tokens * tokens)[:, None] + tl.load(keys + slots, is_slot, 0)
    channel = tl.arange(0, CHANNELS)[None, None, :]
    places = token[:, :, None] * WIDTH + channel
    return slots, is_slot, places, is_slot[:, :, None] & (channel < WIDTH)


@triton.jit
def forward_kernel(
    q: tensor, k: tensor, v: tensor, keys: tensor, mixed: tensor, logits: tensor, log_sums: tensor,
    rows: tensor, tokens: tensor, scale: tensor,
    WIDTH: constexpr, COUNT: constexpr, QUERIES: constexpr, KEYS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    """An online softmax: sums so far are rescaled whenever a larger logit turns up."""
    row, own, is_own = _queries(rows, WIDTH, QUERIES, CHANNELS)
    query = tl.load(q + own, is_own, 0).to(tl.float32) * scale
    peak = tl.full([QUERIES], -3e38, tl.float32)
    total, result = tl.zeros([QUERIES], tl.float32), tl.zeros([QUERIES, CHANNELS], tl.float32)
    for first in range(0, COUNT, KEYS):
        slots, is_slot, at, mask = _keys(
            keys, row, rows, tokens, first, WIDTH, COUNT, KEYS, CHANNELS
        )
        logit = tl.sum(query[:, None, :] * tl.load(k + at, mask, 0).to(tl.float32), 2)
        tl.store(logits + slots, logit, is_slot)
        logit = tl.where(is_slot, logit, -3e38)
        higher = tl.maximum(peak, tl.max(logit, 1))
        kept, weight = tl.exp(peak - higher), tl.exp(logit - higher[:, None])
        values = tl.load(v + at, mask, 0).to(tl.float32)
        result = result * kept[:, None] + tl.sum(weight[:, :, None] * values, 1)
        total, peak = total * kept + tl.sum(weight, 1), higher
    tl.store(mixed + own, result / total[:, None], is_own)
    tl.store(log_sums + row, peak + tl.log(total), row < rows)


@triton.jit
def backward_kernel(
    q: tensor, k: tensor, v: tensor, keys: tensor, mixed: tensor, logits: tensor, log_sums: tensor,
    d_mixed: tensor, d_q: tensor, d_k: tensor, d_v: tensor,
    rows: tensor, tokens: tensor, scale: tensor,
    WIDTH: constexpr, COUNT: constexpr, QUERIES: constexpr, KEYS: constexpr, CHANNELS: constexpr,
) -> None:  # fmt: skip
    """With p the softmax, d logit = p (d_mixed . v - d_mixed . mixed)."""
    row, own, is_own = _queries(rows, WIDTH, QUERIES, CHANNELS)
    query = tl.load(q + own, is_own, 0).to(tl.float32)
    d_out = tl.load(d_mixed + own, is_own, 0).to(tl.float32)
    mean = tl.sum(d_out * tl.load(mixed + own, is_own, 0).to(tl.float32), 1)
    log_sum = tl.load(log_sums + row, row < rows, 0)
    d_query = tl.zeros([QUERIES, CHANNELS], tl.float32)
    for first in range(0, COUNT, KEYS):
        slots, is_slot, at, mask = _keys(
            keys, row, rows, tokens, first, WIDTH, COUNT, KEYS, CHANNELS
        )
        p = tl.exp(tl.load(logits + slots, is_slot, -3e38) - log_sum[:, None])
        d_p = tl.sum(d_out[:, None, :] * tl.load(v + at, mask, 0).to(tl.float32), 2)
        d_logit = (scale * p * (d_p - mean[:, None]))[:, :, None]
        d_query += tl.sum(d_logit * tl.load(k + at, mask, 0).to(tl.float32), 1)
        tl.atomic_add(d_k + at, d_logit * query[:, None, :], mask, sem="relaxed")
        tl.atomic_add(d_v + at, p[:, :, None] * d_out[:, None, :], mask, sem="relaxed")
    tl.store(d_q + own, d_query, is_own)


def tiling(width: int, count: int) -> dict[str, int]:
    channels = triton.next_power_of_2(width)
    queries = max(1, _TILE // (_KEYS * channels))
    return {"WIDTH": width, "COUNT": count, "QUERIES": queries, "KEYS": _KEYS, "CHANNELS": channels}


def _launch(kernel: Any, q: Tensor, k: Tensor, v: Tensor, keys: Tensor, *others: Tensor) -> None:
    tokens, width = q.shape[2:]
    rows, tile = q.numel() // width, tiling(width, keys.shape[-1])
    grid = (triton.cdiv(rows, tile["QUERIES"]),)
    launch(kernel, grid, q, k, v, keys, *others, rows, tokens, width**-0.5, **tile)


@opaque_op
def _forward(q: Tensor, k: Tensor, v: Tensor, keys: Tensor) -> list[Tensor]:
    logits = torch.empty_like(keys, dtype=torch.float32)
    results = [torch.empty_like(q), logits, logits.new_empty(q.shape[:3])]
    _launch(forward_kernel, q, k, v, keys, *results)
    return results


@opaque_op
def _backward(d_mixed: Tensor, saved: list[Tensor]) -> list[Tensor]:
    gradients = [torch.zeros_like(x, dtype=torch.float32) for x in saved[:3]]
    _launch(backward_kernel, *saved, d_mixed.contiguous(), *gradients)
    return gradients


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        mixed, logits, log_sums = _forward(q, k, v, keys)
        ctx.save_for_backward(q, k, v, keys, mixed, logits, log_sums)
        return mixed, logits

    @staticmethod
    def backward(ctx: Any, d_mixed: Tensor, _: Tensor) -> Any:
        gradients = _backward(d_mixed, list(ctx.saved_tensors))
        return *(gradient.to(d_mixed.dtype) for gradient in gradients), None
