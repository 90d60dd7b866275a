"""Ops that move values between images, grids and channels. None has weights."""

import math

from archspec.graph.footprint import INDEX, Footprint, Mode
from archspec.graph.op import Layer, Op, OpError
from archspec.graph.types import Image, Tokens, numel
from archspec.spec.diagnostics import listing
from archspec.spec.values import Count


def without_prefix(x: Tokens) -> Tokens:
    if not x.cells:
        raise OpError("in", f"this op works on a grid, but gets {x}", "give it an image's tokens")
    if x.prefix:
        hint = "put `drop_prefix` before it, and `copy_prefix` after it to keep them"
        hint += ", with `in: [_, NODE]`, where NODE is what `drop_prefix` reads"
        raise OpError("in", f"this op works on a grid, but gets {x.prefix} prefix tokens too", hint)
    return x


def coarser(x: Tokens, factor: int, field: str) -> tuple[int, int]:
    if x.rows % factor or x.cols % factor:
        action = "halve" if factor == 2 else f"shrink by {factor}"
        hint = f"the sides must be multiples of {factor} at each step down: "
        hint += "change the image size or the patch, or go down fewer times"
        raise OpError(field, f"cannot {action} a {x.rows}x{x.cols} grid", hint)
    return x.rows // factor, x.cols // factor


def nearest_divisors(number: int, wanted: int, multiple_of: int = 1) -> str:
    """Up to four divisors of `number` near `wanted` whose cofactor is a multiple, for a hint."""
    fits = [n for n in range(1, min(number, 4096) + 1) if number % (n * multiple_of) == 0]
    near = sorted(sorted(fits, key=lambda n: abs(n - wanted))[:4])
    return listing([str(n) for n in near]).replace(" and ", " or ")


def _share(width: int, cell: int, field: str) -> int:
    if width % cell**2:
        message = f"cannot spread a width of {width} over {cell}x{cell} places"
        raise OpError(field, message, f"the width must be a multiple of {cell**2}")
    return width // cell**2


class Patchify(Op):
    """Cut an image into tokens, each ordered (row, column, channel)."""

    patch: Count
    """The side of a patch, in pixels."""

    backward_reads = ()

    def infer(self, x: Image) -> Tokens:
        if x.height % self.patch or x.width % self.patch:
            message = f"a patch of {self.patch} does not divide a {x.height}x{x.width} image"
            patches = nearest_divisors(math.gcd(x.height, x.width), self.patch)
            raise OpError("patch", message, f"change the image size, or use a patch of {patches}")
        return Tokens(x.height // self.patch, x.width // self.patch, x.channels * self.patch**2)

    def emit(self, x: Image) -> Layer:
        return Layer("archspec.nn.Patchify", patch=self.patch)


class Unpatchify(Op):
    """Lay tokens out as an image: the inverse of `patchify`."""

    patch: Count
    """The side of a patch, in pixels."""

    backward_reads = ()

    def infer(self, x: Tokens) -> Image:
        channels = _share(without_prefix(x).width, self.patch, "patch")
        return Image(channels, x.rows * self.patch, x.cols * self.patch)

    def emit(self, x: Tokens) -> Layer:
        return Layer("archspec.nn.Unpatchify", grid=x.grid, patch=self.patch)


class _Resize(Op):
    factor: Count = 2

    backward_reads = ()

    def passes_through(self, x: Tokens) -> bool:
        return self.factor == 1

    def emit(self, x: Tokens) -> Layer:
        return Layer(f"archspec.nn.{type(self).__name__}", grid=x.grid, factor=self.factor)


class Unshuffle(_Resize):
    """Fold each `factor` x `factor` cell of the grid into one token: (row, column, channel)."""

    def infer(self, x: Tokens) -> Tokens:
        rows, cols = coarser(without_prefix(x), self.factor, "factor")
        return x.with_grid(rows, cols, x.width * self.factor**2)


class Shuffle(_Resize):
    """Spread each token over a `factor` x `factor` cell: the inverse of `unshuffle`."""

    def infer(self, x: Tokens) -> Tokens:
        width = _share(without_prefix(x).width, self.factor, "factor")
        return x.with_grid(x.rows * self.factor, x.cols * self.factor, width)


class MaxPool(_Resize):
    """Each channel's largest value in each `factor` x `factor` cell."""

    def infer(self, x: Tokens) -> Tokens:
        return x.with_grid(*coarser(without_prefix(x), self.factor, "factor"), x.width)

    def footprint(self, mode: Mode, x: Tokens) -> Footprint:
        return Footprint(("x",), saved=INDEX * numel(self.infer(x)))


class Nearest(_Resize):
    """Copy each token to a `factor` x `factor` cell."""

    def infer(self, x: Tokens) -> Tokens:
        return without_prefix(x).with_grid(x.rows * self.factor, x.cols * self.factor, x.width)

    def copies(self) -> int:
        return self.factor
