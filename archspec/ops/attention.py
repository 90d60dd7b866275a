"""Attention, dense or over chosen keys."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import PrivateAttr

from archspec.graph.op import MAIN, Cost, Layer, Op, OpError
from archspec.graph.types import EdgeType, Scores, Tokens
from archspec.ops.grid import nearest_divisors
from archspec.spec.values import Count


class Attend(Op):
    """Multi-head attention. The input's channels are ordered (q/k/v, head, channel).

    The output `scores` has the logits between the grid's tokens, and is computed only if read.
    """

    heads: Count
    qk_norm: Literal["none", "rms"] = "none"
    """`rms` normalises each head's q and k, with gains that the heads share."""
    rope: Literal["none", "axial"] = "none"
    """`axial` turns half of each head's channel pairs by row and half by column."""

    _scores: bool = PrivateAttr(True)

    def infer(self, qkv: Tokens) -> dict[str, EdgeType | None]:
        if qkv.width % 3:
            message = f"cannot split a width of {qkv.width} into q, k and v"
            raise OpError("in", message, "put `{op: linear, width: 3 * $in.width}` before it")
        return {
            MAIN: qkv.with_grid(*qkv.grid, qkv.width // 3),
            "scores": Scores(*qkv.grid, self.heads) if self._scores else None,
        }

    def check(self, qkv: Tokens) -> Iterator[OpError]:
        width, step = qkv.width // 3, 4 if self.rope == "axial" else 1
        heads = nearest_divisors(width, self.heads, step)
        hint = f"make the width a multiple of {step * self.heads}"
        hint += f", or use {heads} heads" if heads else ""
        if width % self.heads:
            yield OpError("heads", f"{self.heads} heads do not divide a width of {width}", hint)
        elif width // self.heads % step:
            message = "RoPE needs a head width that is a multiple of 4, but "
            message += f"{self.heads} heads on a width of {width} give {width // self.heads}"
            yield OpError("heads", message, hint)

    def narrowed(self, read: frozenset[str]) -> Self:
        op = self.model_copy()
        op._scores = "scores" in read
        return op

    def cost(self, qkv: Tokens) -> Cost:
        width = qkv.width // 3
        macs = 2 * qkv.count**2 * width
        return Cost(2 * width // self.heads if self.qk_norm == "rms" else 0, macs, macs)

    def emit(self, qkv: Tokens) -> Layer:
        options = self.changed("qk_norm", "rope") | ({"scores": True} if self._scores else {})
        shape = {"heads": self.heads, "grid": qkv.grid, "prefix": qkv.prefix}
        return Layer("archspec.nn.Attend", qkv.width // 3, **shape, **options)
