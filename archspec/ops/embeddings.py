"""Ops that turn times, labels and positions into features, and learned constants."""

from collections.abc import Iterator

from archspec.graph.op import Cost, Layer, Op, OpError, Shapes
from archspec.graph.types import EdgeType, Label, Scalar, Tokens, Vector
from archspec.ops.grid import coarser, without_prefix
from archspec.spec.values import Count, Positive, Real


class Sinusoid(Op):
    """[cos, sin] of `scale` t at the frequencies `period` ^ (-i / n), for n = `width` / 2."""

    width: Count = 256
    scale: Positive = 1.0
    period: Positive = 10000.0

    def infer(self, t: Scalar) -> Vector:
        return Vector(self.width)

    def check(self, t: Scalar) -> Iterator[OpError]:
        if self.width % 2:
            message = f"cannot share a width of {self.width} between cos and sin"
            yield OpError("width", message, "make it even")

    def emit(self, t: Scalar) -> Layer:
        return Layer("archspec.nn.Sinusoid", self.width, **self.changed("scale", "period"))


class LabelTable(Op):
    """A learned vector for each class, and one more for the null label."""

    width: Count

    def infer(self, y: Label) -> Vector:
        return Vector(self.width)

    def cost(self, y: Label) -> Cost:
        return Cost(params=(y.classes + 1) * self.width)

    def emit(self, y: Label) -> Layer:
        return Layer("archspec.nn.LabelTable", self.width, classes=y.classes)


class Parameter(Op):
    """A learned vector, the same for each image. Of its input it reads only the batch size."""

    width: Count = 1
    """1 is a scalar, which `add`, `multiply` and `lerp` spread over any width."""
    init: Real
    """The value that each channel starts at."""

    def infer(self, x: EdgeType) -> Vector:
        return Vector(self.width)

    def cost(self, x: EdgeType) -> Cost:
        return Cost(params=self.width)

    def weight_shapes(self, x: EdgeType) -> Shapes:
        return {"weight": (self.width,)}

    def emit(self, x: EdgeType) -> Layer:
        return Layer("archspec.nn.LearnedVector", self.width, init=self.init)


class AddSincos(Op):
    """Add a fixed code of each token's place: sin and cos of its column, then of its row."""

    def infer(self, x: Tokens) -> Tokens:
        return without_prefix(x)

    def check(self, x: Tokens) -> Iterator[OpError]:
        if x.width % 4:
            message = f"a sin-cos position code cannot fill a width of {x.width}"
            yield OpError("width", message, "make the width a multiple of 4")

    def emit(self, x: Tokens) -> Layer:
        return Layer("archspec.nn.AddSincos", x.width, grid=x.grid)


class AddPositions(Op):
    """Add a learned vector to each token, those of the prefix too."""

    def infer(self, x: Tokens) -> Tokens:
        return x

    def cost(self, x: Tokens) -> Cost:
        return Cost(params=x.count * x.width)

    def emit(self, x: Tokens) -> Layer:
        return Layer("archspec.nn.AddPositions", x.width, tokens=x.count)


class ConcatCosines(Op):
    """Join n² fixed channels to each token: cos(pi a u) cos(pi b v) / (1 + ab).

    u and v run from 0 to 1 across each cell of the grid. a and b take n even steps from 0 to n.
    """

    period: Count
    """The side of a cell, in tokens."""
    frequencies: Count = 8
    """n."""

    def infer(self, x: Tokens) -> Tokens:
        coarser(without_prefix(x), self.period, "period")
        return x.with_grid(*x.grid, x.width + self.frequencies**2)

    def emit(self, x: Tokens) -> Layer:
        fields = {"period": self.period, "frequencies": self.frequencies}
        return Layer("archspec.nn.ConcatCosines", grid=x.grid, **fields)
