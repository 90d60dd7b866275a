"""Normalisation."""

from collections.abc import Iterator

from archspec.graph.footprint import FLOAT, Footprint, Mode
from archspec.graph.op import Cost, Formula, Layer, Op, OpError, Shapes
from archspec.graph.types import Features, Tokens, numel
from archspec.ops.grid import nearest_divisors
from archspec.spec.values import Count, Positive


def _in_float32(mode: Mode, x: Features, launches: int, saved: int, scratch: int) -> Footprint:
    """Uncompiled, a norm works on a float32 copy of x. The last two count further such tensors."""
    if mode.is_compiled:
        return Footprint(("x",), is_pointwise=True)
    wide = FLOAT * numel(x)
    return Footprint(("x",), FLOAT, saved=saved * wide, scratch=scratch * wide, launches=launches)


class RmsNorm(Op):
    """Divide each token by its root mean square."""

    affine: bool = True
    """Whether a learned gain follows."""
    eps: Positive = 1e-6

    def infer(self, x: Features) -> Features:
        return x

    def cost(self, x: Features) -> Cost:
        return Cost(params=x.width * self.affine)

    def weight_shapes(self, x: Features) -> Shapes:
        return {"weight": (x.width,)} if self.affine else {}

    def emit(self, x: Features) -> Layer:
        return Layer("archspec.nn.RMSNorm", x.width, **self.changed("affine", "eps"))

    def footprint(self, mode: Mode, x: Features) -> Footprint:
        return _in_float32(mode, x, launches=8, saved=self.affine, scratch=3)


class LayerNorm(Op):
    """Bring each token to zero mean and unit variance."""

    affine: bool = True
    """Whether a learned gain and bias follow."""
    eps: Positive = 1e-6

    def infer(self, x: Features) -> Features:
        return x

    def cost(self, x: Features) -> Cost:
        return Cost(params=2 * x.width * self.affine)

    def weight_shapes(self, x: Features) -> Shapes:
        return {"weight": (x.width,), "bias": (x.width,)} if self.affine else {}

    def emit(self, x: Features) -> Layer:
        return Layer("archspec.nn.LayerNorm", x.width, **self.changed("affine", "eps"))

    def footprint(self, mode: Mode, x: Features) -> Footprint:
        return _in_float32(mode, x, launches=3, saved=0, scratch=2)


class GroupNorm(Op):
    """Normalise groups of channels over all tokens, then apply a learned gain and bias."""

    groups: Count = 32
    eps: Positive = 1e-5

    gains_from_compiling = False

    def infer(self, x: Tokens) -> Tokens:
        return x

    def check(self, x: Tokens) -> Iterator[OpError]:
        if x.width % self.groups:
            message = f"{self.groups} groups do not divide a width of {x.width}"
            yield OpError("groups", message, f"use {nearest_divisors(x.width, self.groups)}")

    def cost(self, x: Tokens) -> Cost:
        return Cost(params=2 * x.width)

    def weight_shapes(self, x: Tokens) -> Shapes:
        return {"weight": (x.width,), "bias": (x.width,)}

    def emit(self, x: Tokens) -> Layer:
        return Layer("archspec.nn.GroupNorm", x.width, groups=self.groups, **self.changed("eps"))

    def footprint(self, mode: Mode, x: Tokens) -> Footprint:
        return _in_float32(mode, x, launches=6, saved=0, scratch=3)


class Normalize(Op):
    """Scale each token, or a vector, to unit length. Zeros stay zeros."""

    groups: Count = 1
    """Cut the channels into this many runs, such as heads, and scale each alone."""
    columns: Count = 1
    """Read each run as a row-major matrix with this many columns, and scale each column alone."""

    def infer(self, x: Features) -> Features:
        return x

    def check(self, x: Features) -> Iterator[OpError]:
        width = x.width
        for field, count in ("groups", self.groups), ("columns", self.columns):
            if width % count:
                message = f"{count} {field} do not divide a width of {width}"
                yield OpError(field, message, f"use {nearest_divisors(width, count)}")
                return
            width //= count

    def emit(self, x: Features) -> Formula:
        options = "".join(f", {k}={v}" for k, v in self.changed("groups", "columns").items())
        return Formula(f"normalize({{x}}{options})", ("archspec.nn.normalize",))

    def footprint(self, mode: Mode, x: Features) -> Footprint:
        return _in_float32(mode, x, launches=5, saved=0, scratch=4)
