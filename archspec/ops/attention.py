"""Attention: dense, local, or over chosen keys."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import PrivateAttr, ValidationInfo, field_validator

from archspec.graph.footprint import FLOAT, INDEX, Footprint, Mode
from archspec.graph.op import MAIN, Cost, Layer, Op, OpError, Shapes
from archspec.graph.types import EdgeType, Keys, Scores, Tokens, numel
from archspec.ops.grid import nearest_divisors
from archspec.spec.values import Count, Natural, NonNegative
from archspec.tuning import FEW_TOKENS_TO_TRAIN


class Attend(Op):
    """Multi-head attention. The input's channels are ordered (q/k/v, head, channel).

    Each token attends to all others, unless it gets `keys`, a `window` or a `neighbourhood`.
    Those limit only the grid: prefix tokens see all tokens, and are seen by all.
    Dense attention also gives `scores`, the logits between the grid's tokens. With `keys` it also
    gives `keys`: the same ones, best first. Either is computed only if it is read.
    """

    heads: Count
    kv_heads: Natural = 0
    """Grouped-query attention: k and v have only this many heads. 0 is as many as `heads`."""
    qk_norm: Literal["none", "rms", "cosine"] = "none"
    """`rms` normalises each head's q and k, with gains that the heads share. With `cosine` a logit
    is their cosine times a learned scale for each head, which starts at 10."""
    rope: Literal["none", "axial", "axial_and_prefix", "per_head"] = "none"
    """`axial` turns half of each head's channel pairs by row and half by column.
    `axial_and_prefix` also turns prefix tokens, by their number. `per_head` turns only half of the
    channels, by coordinates in [-1, 1], and deals frequencies from pi to 10 pi out to the heads."""
    rope_span: NonNegative = 0.0
    """RoPE's coordinates run from 0 to this along each side. 0 counts tokens instead."""
    window: Natural = 0
    """Attend within square windows of this side."""
    shifted: bool = False
    """Move the windows by half a side, as Swin does. Nothing attends across the grid's edge."""
    neighbourhood: Natural = 0
    """Attend to the square of this odd side around each token, pushed inwards at the edges."""
    top_k: Natural = 0
    """Use only this many of `keys`, from the front. 0 is all of them."""

    _read: frozenset[str] = PrivateAttr(frozenset({"scores", "keys"}))

    @field_validator("kv_heads")
    @classmethod
    def _one_spelling(cls, kv_heads: int, info: ValidationInfo) -> int:
        """As many as `heads` is the default's function, and so must have its identity."""
        return 0 if kv_heads == info.data.get("heads") else kv_heads

    def infer(self, qkv: Tokens, keys: Keys | None = None) -> dict[str, EdgeType | None]:
        width = self._width(qkv)
        patterns = sum(map(bool, (keys, self.window, self.neighbourhood)))
        if patterns > 1:
            raise OpError("in", "attention takes `keys`, a `window` or a `neighbourhood`, not two")
        scores = Scores(*qkv.grid, self.heads)
        ranked = Keys(*qkv.grid, self.heads, self._reach(qkv, keys))
        return {
            MAIN: qkv.with_grid(*qkv.grid, width),
            "scores": scores if qkv.cells and not patterns and "scores" in self._read else None,
            "keys": ranked if keys and "keys" in self._read else None,
        }

    def check(self, qkv: Tokens, keys: Keys | None = None) -> Iterator[OpError]:
        yield from self._check_heads(self._width(qkv))
        if self.rope_span and self.rope == "per_head":
            message = "`per_head` RoPE has its own coordinates"
            yield OpError("rope_span", message, "remove `rope_span`, or use `rope: axial`")
        if not qkv.cells and (self.window or self.neighbourhood):
            field = "window" if self.window else "neighbourhood"
            yield OpError(field, f"a {field} needs a grid, but this is {qkv}", "leave it out here")
            return
        grid = f"a {qkv.rows}x{qkv.cols} grid"
        if self.window and (qkv.rows % self.window or qkv.cols % self.window):
            message = f"windows of {self.window} do not tile {grid}"
            yield OpError("window", message, "choose a side that divides both of the grid's")
        if self.shifted and not self.window:
            yield OpError("shifted", "there are no windows to shift", "set `window` too")
        if self.neighbourhood and (
            self.neighbourhood % 2 == 0 or self.neighbourhood > min(qkv.grid)
        ):
            message = f"cannot centre a neighbourhood of {self.neighbourhood} in {grid}"
            yield OpError("neighbourhood", message, "choose an odd side, no longer than the grid's")
        if keys and (keys.grid, keys.heads) != (qkv.grid, self.heads):
            message = f"{self.heads} heads on {grid} cannot use {keys}"
            yield OpError("in", message, "give both stages the same heads, on matching grids")
        if self.top_k > (count := keys.count if keys else 0):
            message = f"cannot keep the best {self.top_k} of {count} keys"
            yield OpError("top_k", message, "a block can keep no more keys than it gets")

    def _width(self, qkv: Tokens) -> int:
        """That of q, and of the output."""
        if not self.kv_heads:
            if qkv.width % 3:
                message = f"cannot split a width of {qkv.width} into q, k and v"
                raise OpError("in", message, "put `{op: linear, width: 3 * $in.width}` before it")
            return qkv.width // 3
        if self.heads % self.kv_heads:
            message = f"{self.heads} heads cannot share {self.kv_heads} key and value heads evenly"
            hint = f"use {nearest_divisors(self.heads, self.kv_heads)}"
            raise OpError("kv_heads", message, hint)
        parts = self.heads + 2 * self.kv_heads
        if qkv.width % parts:
            message = f"cannot split a width of {qkv.width} into {self.heads} heads of q, "
            message += f"and {self.kv_heads} each of k and v"
            raise OpError("in", message, f"make it {parts} times a head's width")
        return qkv.width // parts * self.heads

    def _check_heads(self, width: int) -> Iterator[OpError]:
        step = {"none": 1, "per_head": 8}.get(self.rope, 4)
        heads = nearest_divisors(width, self.heads, step)
        hint = f"make the width a multiple of {step * self.heads}"
        hint += f", or use {heads} heads" if heads else ""
        if width % self.heads:
            yield OpError("heads", f"{self.heads} heads do not divide a width of {width}", hint)
        elif width // self.heads % step:
            message = f"RoPE needs a head width that is a multiple of {step}, but "
            message += f"{self.heads} heads on a width of {width} give {width // self.heads}"
            yield OpError("heads", message, hint)

    def _reach(self, qkv: Tokens, keys: Keys | None) -> int:
        """How many of the grid's tokens each of them attends to."""
        if keys:
            return self.top_k or keys.count
        return (self.window or self.neighbourhood) ** 2 or qkv.cells

    def narrowed(self, read: frozenset[str]) -> Self:
        op = self.model_copy()
        op._read = read
        return op

    def cost(self, qkv: Tokens, keys: Keys | None = None) -> Cost:
        width = self._width(qkv)
        pairs = qkv.cells * (qkv.prefix + self._reach(qkv, keys)) + qkv.prefix * qkv.count
        macs = 2 * pairs * width
        params = {"none": 0, "rms": 2 * width // self.heads, "cosine": self.heads}[self.qk_norm]
        return Cost(params, macs, macs)

    def weight_shapes(self, *inputs: Any, **named: Any) -> Shapes:
        if self.qk_norm == "cosine":
            return {"q_norm.scale": (self.heads,)}
        gain = self.cost(*inputs, **named).params // 2
        return {"q_norm.weight": (gain,), "k_norm.weight": (gain,)} if gain else {}

    def emit(self, qkv: Tokens, keys: Keys | None = None) -> Layer:
        outputs = self.infer(qkv, keys)
        options: dict[str, object]
        if keys:
            kind, options = "AttendKeys", {"top_k": self._reach(qkv, keys)}
            options |= {"rank": True} if outputs["keys"] else {}
        elif self.window:
            kind, options = "AttendWindows", {"window": self.window, "shifted": self.shifted}
        elif self.neighbourhood:
            kind, options = "AttendNeighbours", {"side": self.neighbourhood}
        else:
            kind, options = "Attend", {"scores": True} if outputs["scores"] else {}
        sizes = {"heads": self.heads, "grid": qkv.grid, "prefix": qkv.prefix}
        options |= self.changed("kv_heads", "qk_norm", "rope", "rope_span")
        return Layer(f"archspec.nn.{kind}", self._width(qkv), **sizes, **options)

    @property
    def _suits_head_kernel(self) -> bool:
        return self.qk_norm == "rms" and self.rope.startswith("axial") and not self.kv_heads

    def footprint(self, mode: Mode, qkv: Tokens, keys: Keys | None = None) -> Footprint:
        heads = qkv.count * self._width(qkv)  # the values in each of q, k, v and the output
        low, reach = mode.itemsize * heads, self._reach(qkv, keys)
        pairs = self.heads * qkv.count * (qkv.prefix + reach)
        is_normed, has_rope = self.qk_norm != "none", self.rope != "none"
        saved, scratch, launches = 2.0 * low * (is_normed or has_rope), 2.0 * low, 2
        if not (mode.has_kernels and self._suits_head_kernel):
            saved += low * has_rope  # the output's heads are joined by a copy
            if not mode.is_compiled:  # q and k pass through float32
                saved += FLOAT * heads * {"none": 0, "rms": 4, "cosine": 3}[self.qk_norm]
                scratch += 2 * FLOAT * heads * (is_normed or has_rope)
                launches += 16 * is_normed + 18 * has_rope
        is_padded = mode.is_gpu and self._width(qkv) // self.heads % 8
        if is_padded and (mode.is_compiled or not is_normed):  # copies of v and the output
            saved += 2 * low
        is_plain = mode.is_dual or (not mode.is_gpu and qkv.prefix + reach <= FEW_TOKENS_TO_TRAIN)
        if keys or self.neighbourhood:
            is_plain = not mode.has_kernels
            # All logits and their shares, or each query's own k and v: whichever is smaller.
            chosen = min(mode.itemsize * self.heads * qkv.cells * qkv.count, reach * low) * is_plain
            saved += 2 * chosen + INDEX * pairs + low
            scratch += 2 * chosen
            launches += 10
        elif self.window:  # q, k, v and the output are each copied into the windows' order
            saved += low * (2 if is_normed or has_rope else 4)
            launches += 4 + 8 * self.shifted
        if is_plain or self.infer(qkv, keys)["scores"]:
            saved += pairs * (mode.itemsize if mode.is_compiled else FLOAT + mode.itemsize)
            scratch += 2 * FLOAT * pairs
        reads = ("qkv",) if mode.is_compiled or not self.window else ()
        return Footprint(reads, keeps_output=True, saved=saved, scratch=scratch, launches=launches)


class ChildKeys(Op):
    """Keys on a grid of twice the side, from each head's scores on this one.

    A fine token ranks the coarse tokens by its parent's scores. No gradient flows through this.
    """

    all: Natural = 0
    """This many of the best coarse tokens give all four of their children."""
    one: Natural = 0
    """This many of the next give the one child that has the query's place in its 2x2 cell."""

    def infer(self, scores: Scores) -> Keys:
        if not 0 < self.all + self.one <= scores.cells:
            message = f"cannot choose {self.all + self.one} of the {scores.cells} coarse tokens"
            raise OpError("all", message, f"`all` and `one` must add up to 1 to {scores.cells}")
        return Keys(2 * scores.rows, 2 * scores.cols, scores.heads, 4 * self.all + self.one)

    def emit(self, scores: Scores) -> Layer:
        return Layer("archspec.nn.ChildKeys", grid=scores.grid, whole=self.all, single=self.one)

    def footprint(self, mode: Mode, scores: Scores) -> Footprint:
        return Footprint(scratch=INDEX * numel(self.infer(scores)), launches=6)
