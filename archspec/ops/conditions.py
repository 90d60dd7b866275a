"""Ops that bring a given image or text to where it can join the others. None has weights."""

from archspec.graph.op import Formula, Op
from archspec.graph.types import Image, Text, Vector


class Resize(Op):
    """The image x at the size of `like`, by bilinear interpolation."""

    def infer(self, x: Image, like: Image) -> Image:
        return Image(x.channels, like.height, like.width)

    def passes_through(self, x: Image, like: Image) -> bool:
        return x.shape[1:] == like.shape[1:]

    def emit(self, x: Image, like: Image) -> Formula:
        return Formula('F.interpolate({x}, {like}.shape[2:], mode="bilinear")')


class PoolText(Op):
    """The mean of a text's features, without its padding. The null text gives zeros."""

    def infer(self, x: Text) -> Vector:
        return Vector(x.width)

    def emit(self, x: Text) -> Formula:
        return Formula("pooled({x})", ("archspec.nn.conditions.pooled",))
