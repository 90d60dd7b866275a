"""Ops on the tokens in front of the grid: in-context, class, time, text and register tokens."""

from dataclasses import replace

from archspec.graph.footprint import VIEW, Footprint, Mode
from archspec.graph.op import Cost, Layer, Op, OpError
from archspec.graph.types import Tokens, Vector
from archspec.spec.values import Count, Natural, Positive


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
    std: Positive = 0.02
    """Of their first values, which are normal."""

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
        options = self.changed("learned", "std")
        return Layer("archspec.nn.AddPrefix", x.width, tokens=self.tokens, **options)

    def footprint(self, mode: Mode, x: Tokens, vector: Vector | None = None) -> Footprint:
        return Footprint(launches=3, is_pointwise=True, promotes=False)


class DropPrefix(Op):
    """Keep the grid alone."""

    def infer(self, x: Tokens) -> Tokens:
        if not x.cells:
            hint = "`copy_prefix` puts a sequence in front of a grid"
            raise OpError("in", f"{x} has no grid to keep", hint)
        return replace(x, prefix=0)

    def passes_through(self, x: Tokens) -> bool:
        return not x.prefix

    def emit(self, x: Tokens) -> Layer:
        return Layer("archspec.nn.DropPrefix", prefix=x.prefix)

    def footprint(self, mode: Mode, x: Tokens) -> Footprint:
        return VIEW


class KeepPrefix(Op):
    """Keep the prefix alone, as a sequence without a grid."""

    def infer(self, x: Tokens) -> Tokens:
        if not x.prefix:
            hint = "put it after `add_prefix` or `copy_prefix`"
            raise OpError("in", f"{x} has no prefix to keep", hint)
        return x.with_grid(0, 0, x.width)

    def passes_through(self, x: Tokens) -> bool:
        return not x.cells

    def emit(self, x: Tokens) -> Layer:
        return Layer("archspec.nn.KeepPrefix", prefix=x.prefix)

    def footprint(self, mode: Mode, x: Tokens) -> Footprint:
        return VIEW


class CopyPrefix(Op):
    """Put the prefix of `source` in front of x: to bypass ops on the grid, or to join streams."""

    backward_reads = ()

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

    backward_reads = ()

    def infer(self, x: Tokens) -> Tokens:
        if x.prefix > self.prefix:
            message = f"cannot pad a prefix of {x.prefix} tokens to {self.prefix}"
            raise OpError("prefix", message, "use `drop_prefix` first")
        return replace(x, prefix=self.prefix)

    def passes_through(self, x: Tokens) -> bool:
        return x.prefix == self.prefix

    def emit(self, x: Tokens) -> Layer:
        return Layer("archspec.nn.ZeroPrefix", tokens=self.prefix - x.prefix)
