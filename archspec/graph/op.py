"""The protocol of a primitive op: its fields, shape rule, cost and emitted call."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self, get_args, get_type_hints

from archspec.graph.footprint import FLOAT, Footprint, Mode
from archspec.graph.types import EdgeType, Tokens, numel
from archspec.spec.diagnostics import Fault
from archspec.spec.values import StrictModel, register

MAIN = "x"  # the name of an op's only output

Shapes = dict[str, tuple[int, ...]]  # by the names of a layer's parameters

OPS: dict[str, type[Op]] = {}


class OpError(Fault):
    """The inputs do not suit this op, as `field` has it set up."""

    def __init__(self, field: str, message: str, hint: str = "") -> None:
        super().__init__(message, hint, field)


@dataclass(frozen=True)
class Cost:
    """Trainable parameters, and multiply-adds in matrix products for one image."""

    params: int = 0
    macs: int = 0
    attention_macs: int = 0  # the part of `macs` in the QK and AV products

    @property
    def macs_without_attention(self) -> int:
        return self.macs - self.attention_macs

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            self.params + other.params,
            self.macs + other.macs,
            self.attention_macs + other.attention_macs,
        )


class Layer:
    """Emit `self.NAME = Class(*args, **kwargs)`, and call it with the node's inputs."""

    def __init__(self, target: str | type, /, *args: object, **kwargs: object) -> None:
        """`target` is the class, or its dotted name, which spares importing torch to name it."""
        self.target = (
            target if isinstance(target, str) else f"{target.__module__}.{target.__name__}"
        )
        self.arguments: dict[int | str, object] = dict([*enumerate(args), *kwargs.items()])


@dataclass(frozen=True)
class Formula:
    """Emit an expression of the inputs, such as `{x} + {y}` or `modulate({x}, {shift})`."""

    template: str
    uses: tuple[str, ...] = ()  # dotted names to import for it, besides `torch` and `F`

    @property
    def imports(self) -> tuple[str, ...]:
        usual = {"torch": "torch", "F": "torch.nn.functional as F"}
        return *(usual[name] for name in re.findall(r"\b(torch|F)\.", self.template)), *self.uses


@dataclass(frozen=True)
class Port:
    name: str
    optional: bool
    accepts: tuple[type, ...] = ()  # edge types; empty takes any

    @property
    def kinds(self) -> str:
        names = [kind.__name__.lower() for kind in self.accepts if kind is not type(None)]
        return ", ".join(names) or "any"


class Op(StrictModel):
    """A primitive. Defining a subclass with an `infer` method adds it to the language.

    The fields are what a node may set. The parameters of `infer` are the op's inputs, and their
    annotations are checked for it. `check`, `cost`, `emit` and `passes_through` take the same
    arguments, which are edge types.
    """

    name: ClassVar[str]

    infer: ClassVar[Callable[..., EdgeType | Mapping[str, EdgeType | None]]]
    """The type of the output, or of each by name. Raises OpError if there can be none."""

    emit: ClassVar[Callable[..., Layer | Formula]]

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        for_passes = "pads", "channelwise", "copies", "takes_copies"
        for name in (*for_passes, "weight_shapes", "backward_reads", "footprint"):
            owner = next(base for base in cls.__mro__ if name in vars(base))
            if owner.__module__ != cls.__module__:  # its promise need not hold for a user's variant
                setattr(cls, name, getattr(Op, name))
        if hasattr(cls, "infer") and not cls.__name__.startswith("_"):
            cls.name = register(cls, OPS)

    def check(self, *inputs: Any, **named: Any) -> Iterable[OpError]:
        """Errors that leave the output's type known, so that later nodes are still checked."""
        return ()

    def cost(self, *inputs: Any, **named: Any) -> Cost:
        return Cost()

    def weight_shapes(self, *inputs: Any, **named: Any) -> Shapes:
        """Of its layer's parameters. If empty, only layers with equal arguments share them."""
        return {}

    def passes_through(self, *inputs: Any, **named: Any) -> bool:
        """Whether the output is the first input itself, so that the node can be left out."""
        return False

    def changes_nothing(self) -> bool:
        """Whether its layer only gives its input back, so that no run depends on it."""
        return False

    def narrowed(self, read: frozenset[str]) -> Self:
        """This op, without whichever outputs that are not in `read` it can save work on."""
        return self

    # What the estimate may assume.

    backward_reads: ClassVar[tuple[str, ...] | None] = None
    """Of an op that is one pointwise kernel: the inputs that its backward pass needs."""

    def footprint(self, mode: Mode, /, *inputs: Any, **named: Any) -> Footprint:
        """An op that declares nothing is taken to keep its inputs, and float32 work beside them."""
        if self.backward_reads is not None:
            return Footprint(self.backward_reads, is_pointwise=True)
        kinds = [*named.values(), *filter(None, self.outputs(named).values())]
        work = FLOAT * sum(map(numel, kinds))
        return Footprint(tuple(named), saved=work, scratch=work, launches=4)

    # What the passes may assume. An op that declares nothing is left as it is.

    pads: ClassVar[bool] = False
    """Whether its layer takes the options `input_zeros` and `output_zeros`."""

    gains_from_compiling: ClassVar[bool] = True
    """False if, without gradients, a CPU's library kernel beats any loop compiled for it."""

    def channelwise(self) -> int:
        """n if it works at any width, making channel c from channel c of each of n equal parts."""
        return 0

    def copies(self) -> int:
        """n if it only copies each token to an n x n cell, and its layer takes `is_folded`."""
        return 0

    def takes_copies(self, small: Tokens) -> bool:
        """Whether its layer takes the option `copies`, and gains by reading `small` uncopied."""
        return False

    def changed(self, *names: str) -> dict[str, object]:
        """Those of the named fields that differ from their defaults, for a shorter call."""
        fields = type(self).model_fields
        return {n: getattr(self, n) for n in names if getattr(self, n) != fields[n].default}

    def outputs(self, inputs: Mapping[str, EdgeType]) -> dict[str, EdgeType | None]:
        inferred = self.infer(**inputs)
        return dict(inferred) if isinstance(inferred, Mapping) else {MAIN: inferred}


@cache
def ports(op: type[Op]) -> tuple[Port, ...]:
    hints = get_type_hints(op.infer)
    return tuple(
        Port(
            name,
            optional=parameter.default is None,
            accepts=get_args(hints[name]) or (hints[name],) if name in hints else (),
        )
        for name, parameter in list(inspect.signature(op.infer).parameters.items())[1:]
    )
