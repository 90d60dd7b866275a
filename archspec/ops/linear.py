"""Ops that mix channels with weights, learned or computed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from archspec.graph.footprint import Footprint, Mode
from archspec.graph.op import Cost, Layer, Op, OpError, Shapes
from archspec.graph.types import Features, Tokens, Vector, numel
from archspec.ops.grid import coarser, without_prefix
from archspec.spec.values import Count, Positive

Init = Literal["xavier", "normal", "truncated", "lecun", "torch", "zero"]


class Linear(Op):
    """A linear layer on each token, or on a vector."""

    width: Count
    """The output width."""
    bias: bool = True
    init: Init = "xavier"
    """Xavier-uniform; N(0, 0.02²); that cut at two deviations; N(0, 1 / inputs); PyTorch's
    default; or zeros."""
    init_scale: Positive = 1.0
    """The first weights are multiplied by this."""

    pads = True

    def infer(self, x: Features) -> Features:
        return replace(x, width=self.width)

    def cost(self, x: Features) -> Cost:
        weights = x.width * self.width
        return Cost(weights + self.bias * self.width, x.count * weights)

    def weight_shapes(self, x: Features) -> Shapes:
        return {"weight": (self.width, x.width)} | ({"bias": (self.width,)} if self.bias else {})

    def emit(self, x: Features) -> Layer:
        options = self.changed("bias", "init", "init_scale")
        return Layer("archspec.nn.Linear", x.width, self.width, **options)

    def footprint(self, mode: Mode, x: Features) -> Footprint:
        return Footprint(("x",), mode.itemsize, launches=1 if mode.is_compiled else 2)


class Matmul(Op):
    """Each token of x times a matrix that the graph computed, as in a hypernetwork.

    The channels of `matrix` are read row by row, with a row for each channel of x. A vector is one
    matrix for the image. Tokens are one for each token of x, or for each square cell of its grid.
    """

    def infer(self, x: Features, matrix: Features) -> Features:
        self._cell(x, matrix)
        if matrix.width % x.width:
            message = f"cannot read a width of {matrix.width} as a matrix of {x.width} rows"
            raise OpError("in", message, f"make it {x.width} times the output's width")
        return replace(x, width=matrix.width // x.width)

    def _cell(self, x: Features, matrix: Features) -> int:
        """The side of the squares of tokens that share a matrix; 1 if the grid plays no part."""
        if isinstance(matrix, Vector):
            return 1
        mismatch = f"cannot multiply {x} by the matrices in {matrix}"
        if isinstance(x, Vector):
            raise OpError("in", mismatch, "a vector takes its matrix from a vector")
        side = x.rows // matrix.rows if x.cells and matrix.cells else 1
        if x.grid != (side * matrix.rows, side * matrix.cols):
            hint = "the first input's grid must be the second's, or that times a whole number"
            raise OpError("in", mismatch, hint)
        if x.prefix != matrix.prefix or (x.prefix and side > 1):
            raise OpError("in", mismatch, "put `drop_prefix` before it")
        return side

    def cost(self, x: Features, matrix: Features) -> Cost:
        return Cost(macs=x.count * matrix.width)

    def emit(self, x: Features, matrix: Features) -> Layer:
        if isinstance(matrix, Tokens) and (cell := self._cell(x, matrix)) > 1:
            return Layer("archspec.nn.CellMatmul", grid=matrix.grid, cell=cell)
        return Layer("archspec.nn.Matmul")

    def footprint(self, mode: Mode, x: Features, matrix: Features) -> Footprint:
        if self._cell(x, matrix) == 1:
            return Footprint(("x", "matrix"), mode.itemsize)
        by_cell = mode.itemsize * numel(x)
        return Footprint(("matrix",), mode.itemsize, saved=by_cell, scratch=by_cell, launches=3)


class Conv(Op):
    """A convolution over the grid, padded with zeros so that only the stride changes its size."""

    width: Count
    """The output width."""
    kernel: Count = 3
    """An odd side."""
    stride: Count = 1
    groups: Count = 1
    """As many groups as channels make it depthwise."""
    bias: bool = True
    init: Init = "torch"
    """As for `linear`."""

    def infer(self, x: Tokens) -> Tokens:
        return x.with_grid(*coarser(without_prefix(x), self.stride, "stride"), self.width)

    def check(self, x: Tokens) -> Iterator[OpError]:
        if self.kernel % 2 == 0:
            yield OpError("kernel", f"a kernel of {self.kernel} has no centre", "choose an odd one")
        if x.width % self.groups or self.width % self.groups:
            message = f"{self.groups} groups do not divide the widths {x.width} and {self.width}"
            yield OpError("groups", message, "choose a common divisor of both")

    def cost(self, x: Tokens) -> Cost:
        weights = self.kernel**2 * x.width * self.width // self.groups
        return Cost(weights + self.bias * self.width, self.infer(x).cells * weights)

    def weight_shapes(self, x: Tokens) -> Shapes:
        weight = self.width, x.width // self.groups, self.kernel, self.kernel
        return {"weight": weight, "bias": (self.width,)} if self.bias else {"weight": weight}

    def emit(self, x: Tokens) -> Layer:
        options = self.changed("kernel", "stride", "groups", "bias", "init")
        return Layer("archspec.nn.Conv", x.width, self.width, grid=x.grid, **options)

    def takes_copies(self, small: Tokens) -> bool:
        return self.stride == 1 and small.cells >= 64  # on fewer, the larger kernel costs more

    def footprint(self, mode: Mode, x: Tokens) -> Footprint:
        return Footprint(("x",), mode.itemsize, scratch=mode.itemsize * numel(x), launches=3)
