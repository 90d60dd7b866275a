"""Ops that turn times, labels, text and positions into features, and constants."""

from collections.abc import Iterator
from typing import Literal

from archspec.graph.op import Cost, Layer, Op, OpError, Shapes
from archspec.graph.types import EdgeType, Label, Scalar, Text, Tokens, Vector
from archspec.ops.grid import coarser, without_prefix
from archspec.spec.values import Count, Positive, Real


def _check_even(width: int) -> Iterator[OpError]:
    if width % 2:
        message = f"cannot share a width of {width} between cos and sin"
        yield OpError("width", message, "make it even")


class Sinusoid(Op):
    """[cos, sin] of `scale` t at the frequencies `period` ^ (-i / n), for n = `width` / 2."""

    width: Count = 256
    scale: Positive = 1.0
    period: Positive = 10000.0

    backward_reads = ()

    def infer(self, t: Scalar) -> Vector:
        return Vector(self.width)

    def check(self, t: Scalar) -> Iterator[OpError]:
        return _check_even(self.width)

    def emit(self, t: Scalar) -> Layer:
        return Layer("archspec.nn.Sinusoid", self.width, **self.changed("scale", "period"))


class Fourier(Op):
    """[cos, sin] of 2 pi W x. W is drawn from N(0, 1) and saved, but never trained."""

    width: Count = 256

    backward_reads = ()

    def infer(self, x: Scalar | Vector) -> Vector:
        return Vector(self.width)

    def check(self, x: Scalar | Vector) -> Iterator[OpError]:
        return _check_even(self.width)

    def emit(self, x: Scalar | Vector) -> Layer:
        return Layer("archspec.nn.Fourier", x.width if isinstance(x, Vector) else 1, self.width)


class LabelTable(Op):
    """A learned vector for each class, and one more for the null label."""

    width: Count
    std: Positive = 0.02
    """Of their first values, which are normal."""

    backward_reads = ()

    def infer(self, y: Label) -> Vector:
        return Vector(self.width)

    def cost(self, y: Label) -> Cost:
        return Cost(params=(y.classes + 1) * self.width)

    def emit(self, y: Label) -> Layer:
        return Layer("archspec.nn.LabelTable", self.width, classes=y.classes, **self.changed("std"))


class TextSequence(Op):
    """A text's features as tokens without a grid. A learned vector stands in for padding."""

    backward_reads = ()

    def infer(self, text: Text) -> Tokens:
        return Tokens(0, 0, text.width, text.tokens)

    def cost(self, text: Text) -> Cost:
        return Cost(params=text.width)

    def weight_shapes(self, text: Text) -> Shapes:
        return {"mask_token": (text.width,)}

    def emit(self, text: Text) -> Layer:
        return Layer("archspec.nn.TextSequence", text.width)


class Zeros(Op):
    """A vector of zeros. Of its input it reads only the batch size."""

    width: Count

    backward_reads = ()

    def infer(self, x: EdgeType) -> Vector:
        return Vector(self.width)

    def emit(self, x: EdgeType) -> Layer:
        return Layer("archspec.nn.Zeros", self.width)


class Parameter(Op):
    """A learned vector, the same for each image. Of its input it reads only the batch size."""

    width: Count = 1
    """1 is a scalar, which `add`, `multiply` and `lerp` spread over any width."""
    init: Real
    """The value that each channel starts at."""

    backward_reads = ()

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

    backward_reads = ()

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

    init: Literal["truncated", "normal"] = "truncated"
    """As for `linear`."""

    backward_reads = ()

    def infer(self, x: Tokens) -> Tokens:
        return x

    def cost(self, x: Tokens) -> Cost:
        return Cost(params=x.count * x.width)

    def emit(self, x: Tokens) -> Layer:
        return Layer("archspec.nn.AddPositions", x.width, tokens=x.count, **self.changed("init"))


class ConcatCosines(Op):
    """Join n² fixed channels to each token: cos(pi a u) cos(pi b v) / (1 + ab).

    u and v run from 0 to 1 across each cell of the grid. a and b take n even steps from 0 to n.
    """

    period: Count
    """The side of a cell, in tokens."""
    frequencies: Count = 8
    """n."""

    backward_reads = ()

    def infer(self, x: Tokens) -> Tokens:
        coarser(without_prefix(x), self.period, "period")
        return x.with_grid(*x.grid, x.width + self.frequencies**2)

    def emit(self, x: Tokens) -> Layer:
        fields = {"period": self.period, "frequencies": self.frequencies}
        return Layer("archspec.nn.ConcatCosines", grid=x.grid, **fields)
