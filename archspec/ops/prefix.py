"""Ops on the tokens in front of the grid: in-context, class, time and register tokens."""

from dataclasses import replace

from archspec.graph.op import Cost, Layer, Op, OpError
from archspec.graph.types import Tokens, Vector
from archspec.spec.values import Count, Natural


def _same_width(x: Tokens, other: Tokens | Vector) -> None:
    if x.width != other.width:
        message = f"cannot put tokens of width {other.width} in front of {x}"
        raise OpError("in", message, "bring one to the other's width with a `linear`")


class AddPrefix(Op):
    """Put learned tokens in front of x: registers. With a `vector`, that is added to each."""

    tokens: Count = 1
    """How many."""
    learned: bool = True
    """If false, they are plain copies of the vector."""

    def infer(self, x: Tokens, vector: Vector | None = None) -> Tokens:
        if vector:
            _same_width(x, vector)
        elif not self.learned:
            message = "tokens that are not learned need a vector to copy"
            raise OpError("learned", message, "give one as a second input, or leave `learned` out")
        return replace(x, prefix=x.prefix + self.tokens)

    def cost(self, x: Tokens, vector: Vector | None = None) -> Cost:
        return Cost(params=self.learned * self.tokens * x.width)

    def emit(self, x: Tokens, vector: Vector | None = None) -> Layer:
        options = self.changed("learned")
        return Layer("archspec.nn.AddPrefix", x.width, tokens=self.tokens, **options)


class DropPrefix(Op):
    """Keep the grid alone."""

    def infer(self, x: Tokens) -> Tokens:
        return replace(x, prefix=0)

    def passes_through(self, x: Tokens) -> bool:
        return not x.prefix

    def emit(self, x: Tokens) -> Layer:
        return Layer("archspec.nn.DropPrefix", prefix=x.prefix)


class CopyPrefix(Op):
    """Put the prefix of `source` in front of x, so that it bypasses ops on the grid."""

    def infer(self, x: Tokens, source: Tokens) -> Tokens:
        if source.prefix:
            _same_width(x, source)
        return replace(x, prefix=x.prefix + source.prefix)

    def passes_through(self, x: Tokens, source: Tokens) -> bool:
        return not source.prefix

    def emit(self, x: Tokens, source: Tokens) -> Layer:
        return Layer("archspec.nn.CopyPrefix", prefix=source.prefix)


class ZeroPrefix(Op):
    """Put zeros in front of the tokens until their prefix has a given length."""

    prefix: Natural
    """The length to reach, as in `$x.prefix`."""

    def infer(self, x: Tokens) -> Tokens:
        if x.prefix > self.prefix:
            message = f"cannot pad a prefix of {x.prefix} tokens to {self.prefix}"
            raise OpError("prefix", message, "use `drop_prefix` first")
        return replace(x, prefix=self.prefix)

    def passes_through(self, x: Tokens) -> bool:
        return x.prefix == self.prefix

    def emit(self, x: Tokens) -> Layer:
        return Layer("archspec.nn.ZeroPrefix", tokens=self.prefix - x.prefix)
