"""Ops that bring a given image or text to where it can join the others. None has weights."""

from archspec.graph.footprint import Footprint, Mode
from archspec.graph.op import Cost, Formula, Layer, Op, OpError
from archspec.graph.types import Image, Text, Tokens, Vector
from archspec.spec.values import Count


class Resize(Op):
    """The image x at the size of `like`, by bilinear interpolation."""

    backward_reads = ()

    def infer(self, x: Image, like: Image) -> Image:
        return Image(x.channels, like.height, like.width)

    def passes_through(self, x: Image, like: Image) -> bool:
        return x.shape[1:] == like.shape[1:]

    def emit(self, x: Image, like: Image) -> Formula:
        return Formula('F.interpolate({x}, {like}.shape[2:], mode="bilinear")')


class PoolText(Op):
    """The mean of a text's features, without its padding. The null text gives zeros."""

    backward_reads = ()

    def infer(self, x: Text) -> Vector:
        return Vector(x.width)

    def emit(self, x: Text) -> Formula:
        return Formula("pooled({x})", ("archspec.nn.pooled",))


class CrossAttend(Op):
    """Each token of q attends to all of `kv`, whose channels are ordered (k/v, head, channel)."""

    heads: Count

    def infer(self, q: Tokens, kv: Tokens) -> Tokens:
        if kv.width != 2 * q.width:
            message = f"queries of width {q.width} cannot read {kv}"
            raise OpError("in", message, f"give keys and values together, {2 * q.width} wide")
        if q.width % self.heads:
            raise OpError("heads", f"{self.heads} heads do not divide a width of {q.width}")
        return q

    def cost(self, q: Tokens, kv: Tokens) -> Cost:
        macs = 2 * q.count * kv.count * q.width
        return Cost(macs=macs, attention_macs=macs)

    def emit(self, q: Tokens, kv: Tokens) -> Layer:
        return Layer("archspec.nn.CrossAttend", heads=self.heads)

    def footprint(self, mode: Mode, q: Tokens, kv: Tokens) -> Footprint:
        return Footprint(("q", "kv"), mode.itemsize, keeps_output=True)
