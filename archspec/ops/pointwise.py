"""Ops that treat each token alone.

A vector stands for the same value at each token, and a width of 1 for the same in each channel.
"""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from archspec.graph.footprint import VIEW, Footprint, Mode
from archspec.graph.op import Formula, Layer, Op, OpError
from archspec.graph.types import EdgeType, Features, Image, Tokens, Vector, numel
from archspec.spec.values import Name, OneOrMany, Real

Activation = Literal["silu", "gelu", "gelu_tanh", "relu"]


def _joined(x: Features, *others: Features, same_width: bool = True) -> Features:
    """The type that inputs have together, or an error that says how they differ."""
    for other in others:
        mismatch = f"cannot join {x} with {other}"
        if isinstance(x, Tokens) and isinstance(other, Tokens):
            if x.grid != other.grid:
                hint = "a skip joins equal grids: take it from the same level, or resize one side"
                raise OpError("in", mismatch, hint)
            if x.prefix != other.prefix:
                raise OpError("in", mismatch, "match them with `zero_prefix` or `drop_prefix`")
        if same_width and x.width != other.width and 1 not in (x.width, other.width):
            raise OpError("in", mismatch, "bring one to the other's width with a `linear`")
        x = replace(other if isinstance(x, Vector) else x, width=max(x.width, other.width))
    return x


def _operands(**inputs: Features) -> list[str]:
    """A template for each input, which gives a vector a token axis if it meets tokens."""
    tokens = any(isinstance(kind, Tokens) for kind in inputs.values())
    return [
        f"{{{port}}}[:, None]" if tokens and isinstance(kind, Vector) else f"{{{port}}}"
        for port, kind in inputs.items()
    ]


class Identity(Op):
    """Pass on the first input, and ignore a second. It is the choice that means "nothing"."""

    def infer(self, x: EdgeType, other: EdgeType | None = None) -> EdgeType:
        return x

    def passes_through(self, x: EdgeType, other: EdgeType | None = None) -> bool:
        return True


class _Activation(Op):
    formula: ClassVar[str]

    backward_reads = ("x",)

    def infer(self, x: Features) -> Features:
        return x

    def emit(self, x: Features) -> Formula:
        return Formula(self.formula)

    def channelwise(self) -> int:
        return 1


class Silu(_Activation):
    """x times its sigmoid."""

    formula = "F.silu({x})"


class Gelu(_Activation):
    """x times the normal distribution function of x."""

    formula = "F.gelu({x})"


class GeluTanh(_Activation):
    """GELU in its tanh approximation."""

    formula = 'F.gelu({x}, approximate="tanh")'


class Relu(_Activation):
    """The larger of x and zero."""

    formula = "F.relu({x})"


class Sigmoid(_Activation):
    """1 / (1 + exp(-x)): a gate between 0 and 1."""

    formula = "torch.sigmoid({x})"


class Tanh(_Activation):
    """The hyperbolic tangent: a gate between -1 and 1."""

    formula = "torch.tanh({x})"


class Exp(_Activation):
    """e to the power of x: a factor that stays positive."""

    formula = "torch.exp({x})"


class Glu(Op):
    """The activation of the first half of the channels, times the second half."""

    activation: Activation = "silu"
    """`silu` gives SwiGLU, and `gelu` GEGLU."""

    def infer(self, x: Features) -> Features:
        if x.width % 2:
            raise OpError("in", f"cannot gate an odd width of {x.width}", "make it even")
        return replace(x, width=x.width // 2)

    def emit(self, x: Features) -> Formula:
        return Formula(f'glu({{x}}, "{self.activation}")', ("archspec.nn.glu",))

    def channelwise(self) -> int:
        return 2

    def footprint(self, mode: Mode, x: Features) -> Footprint:
        if mode.is_compiled:
            return Footprint(("x",), is_pointwise=True)
        half = mode.itemsize * numel(x) / 2
        return Footprint(("x",), saved=half, scratch=half, launches=2)


class Dropout(Op):
    """Zero a share of the values while training."""

    p: Annotated[Real, Field(ge=0, lt=1)]

    def infer(self, x: Features) -> Features:
        return x

    def emit(self, x: Features) -> Layer:
        return Layer("torch.nn.Dropout", self.p)

    def changes_nothing(self) -> bool:
        return type(self) is Dropout and not self.p

    def channelwise(self) -> int:
        return 1

    def footprint(self, mode: Mode, x: Features) -> Footprint:
        is_on = self.p and mode.is_training
        return Footprint(saved=numel(x), is_pointwise=True) if is_on else VIEW


class DropPath(Op):
    """Stochastic depth: while training, zero all of x for a share of the images.

    The others are divided by 1 - p. Put it at the end of a residual branch.
    """

    p: Annotated[Real, Field(ge=0, lt=1)]

    def infer(self, x: Features) -> Features:
        return x

    def emit(self, x: Features) -> Layer:
        return Layer("archspec.nn.DropPath", self.p)

    def changes_nothing(self) -> bool:
        return type(self) is DropPath and not self.p

    def channelwise(self) -> int:
        return 1

    def footprint(self, mode: Mode, x: Features) -> Footprint:
        return Footprint(launches=4, is_pointwise=True) if self.p and mode.is_training else VIEW


class Add(Op):
    """x + y. A vector is added to each token, and a width of 1 to each channel."""

    backward_reads = ()

    def infer(self, x: Features | Image, y: Features | Image) -> Features | Image:
        if not isinstance(x, Image) and not isinstance(y, Image):
            return _joined(x, y)
        if x != y:
            raise OpError("in", f"cannot add {x} and {y}", "an image adds to one like it")
        return x

    def emit(self, x: Features, y: Features) -> Formula:
        return Formula(" + ".join(_operands(x=x, y=y)))


class Multiply(Op):
    """x times y, channel by channel. Vectors and widths of 1 are spread as for `add`."""

    backward_reads = ("x", "y")

    def infer(self, x: Features, y: Features) -> Features:
        return _joined(x, y)

    def emit(self, x: Features, y: Features) -> Formula:
        return Formula(" * ".join(_operands(x=x, y=y)))


class Lerp(Op):
    """x + weight (y - x). Vectors and widths of 1 are spread as for `add`."""

    def infer(self, x: Features, y: Features, weight: Features) -> Features:
        return _joined(x, y, weight)

    def emit(self, x: Features, y: Features, weight: Features) -> Formula:
        operands = ", ".join(_operands(x=x, y=y, weight=weight))
        return Formula(f"lerp({operands})", ("archspec.nn.lerp",))

    def footprint(self, mode: Mode, x: Features, y: Features, weight: Features) -> Footprint:
        difference = mode.itemsize * numel(_joined(x, y))
        return Footprint(("weight",), saved=difference, launches=3, is_pointwise=True)


class Scale(Op):
    """x times a constant."""

    by: Real

    backward_reads = ()

    def infer(self, x: Features) -> Features:
        return x

    def emit(self, x: Features) -> Formula:
        return Formula(f"{self.by!r} * {{x}}")


class Modulate(Op):
    """x (1 + scale) + shift."""

    def infer(self, x: Tokens, shift: Features, scale: Features) -> Features:
        return _joined(x, shift, scale)

    def emit(self, x: Tokens, shift: Features, scale: Features) -> Formula:
        return Formula("modulate({x}, {shift}, {scale})", ("archspec.nn.modulate",))

    def footprint(self, mode: Mode, x: Tokens, shift: Features, scale: Features) -> Footprint:
        work = 0 if mode.is_compiled else 2 * mode.itemsize * numel(x)
        return Footprint(("x", "scale"), scratch=work, launches=3, is_pointwise=True)


class GatedAdd(Op):
    """x + gate y: the residual connection of a modulated block."""

    def infer(self, x: Tokens, y: Tokens, gate: Features) -> Features:
        return _joined(x, y, gate)

    def emit(self, x: Tokens, y: Tokens, gate: Features) -> Formula:
        return Formula("{} + {} * {}".format(*_operands(x=x, gate=gate, y=y)))

    def footprint(self, mode: Mode, x: Tokens, y: Tokens, gate: Features) -> Footprint:
        work = 0 if mode.is_compiled else mode.itemsize * numel(x)
        return Footprint(("y", "gate"), scratch=work, launches=2, is_pointwise=True)


class Concat(Op):
    """The channels of x, then those of y."""

    backward_reads = ()

    def infer(self, x: Features | Image, y: Features | Image) -> Features | Image:
        if isinstance(x, Image) or isinstance(y, Image):
            if not (isinstance(x, Image) and isinstance(y, Image) and x.shape[1:] == y.shape[1:]):
                hint = "an image joins one of its size: `resize` one of them"
                raise OpError("in", f"cannot join {x} with {y}", hint)
            return replace(x, channels=x.channels + y.channels)
        if type(x) is not type(y):
            raise OpError("in", f"cannot join {x} with {y}", "use `add` to give tokens a vector")
        return replace(_joined(x, y, same_width=False), width=x.width + y.width)

    def emit(self, x: Features | Image, y: Features | Image) -> Formula:
        return Formula(f"torch.cat([{{x}}, {{y}}], dim={1 if isinstance(x, Image) else -1})")


class Split(Op):
    """Cut the channels into equal parts, which are this node's outputs."""

    into: Annotated[OneOrMany[Name], Field(min_length=2)]
    """The outputs' names."""

    def infer(self, x: Features) -> dict[str, Features]:
        if len(set(self.into)) < len(self.into):
            raise OpError("into", "two parts have the same name", "rename one")
        if x.width % len(self.into):
            message = f"cannot split a width of {x.width} into {len(self.into)} equal parts"
            raise OpError("into", message, f"make it a multiple of {len(self.into)}")
        return dict.fromkeys(self.into, replace(x, width=x.width // len(self.into)))

    def emit(self, x: Features) -> Formula:
        return Formula(f"{{x}}.chunk({len(self.into)}, dim=-1)")

    def footprint(self, mode: Mode, x: Features) -> Footprint:
        return VIEW
