"""What an edge can carry. Shapes leave out the batch."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Image:
    channels: int
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.channels, self.height, self.width

    def __str__(self) -> str:
        return f"a {self.height}x{self.width} image of {self.channels} channels"


@dataclass(frozen=True)
class Grid:
    rows: int
    cols: int

    @property
    def grid(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def cells(self) -> int:
        return self.rows * self.cols


@dataclass(frozen=True)
class Tokens(Grid):
    """`prefix` tokens that have no position, then a grid in row-major order.

    A sequence, such as a text, is all prefix: its grid is 0 x 0.
    """

    width: int
    prefix: int = 0

    @property
    def count(self) -> int:
        return self.prefix + self.cells

    @property
    def shape(self) -> tuple[int, ...]:
        return self.count, self.width

    def with_grid(self, rows: int, cols: int, width: int) -> Tokens:
        return replace(self, rows=rows, cols=cols, width=width)

    def __str__(self) -> str:
        if not self.cells:
            return f"a sequence of {self.prefix} tokens of width {self.width}"
        prefix = f" after a prefix of {self.prefix}" if self.prefix else ""
        return f"a {self.rows}x{self.cols} grid of width {self.width}{prefix}"


@dataclass(frozen=True)
class Vector:
    width: int

    @property
    def count(self) -> int:
        return 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)

    def __str__(self) -> str:
        return f"a vector of width {self.width}"


@dataclass(frozen=True)
class Scalar:
    """One float for each image."""

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def __str__(self) -> str:
        return "a scalar"


@dataclass(frozen=True)
class Time(Scalar):
    """From 0 (noise) to 1 (data)."""

    def __str__(self) -> str:
        return "a time"


@dataclass(frozen=True)
class Text:
    """An encoder's features of each token, then its mask: 1, or 0 for padding."""

    tokens: int
    width: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tokens, self.width + 1

    def __str__(self) -> str:
        return f"a text of {self.tokens} tokens of width {self.width}"


@dataclass(frozen=True)
class Label:
    """An integer below `classes`, or `classes` itself, which is the null label."""

    classes: int

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def __str__(self) -> str:
        return f"a label of {self.classes} classes"


@dataclass(frozen=True)
class Scores(Grid):
    """Each head's attention logits between the tokens of a grid."""

    heads: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.heads, self.cells, self.cells

    def __str__(self) -> str:
        return f"the scores of {self.heads} heads on a {self.rows}x{self.cols} grid"


@dataclass(frozen=True)
class Keys(Grid):
    """For each head and each token of a grid, the `count` tokens that it attends to."""

    heads: int
    count: int

    @property
    def shape(self) -> tuple[int, ...]:
        return self.heads, self.cells, self.count

    def __str__(self) -> str:
        return f"{self.count} keys for {self.heads} heads on a {self.rows}x{self.cols} grid"


Features = Tokens | Vector
EdgeType = Image | Tokens | Vector | Scalar | Label | Text | Scores | Keys


def numel(edge: EdgeType) -> int:
    """How many it carries for one image."""
    return math.prod(edge.shape)


def dimensions(edge: EdgeType) -> tuple[int | str, ...]:
    """The shape for people: a token axis reads `32+16x16`."""
    if isinstance(edge, Tokens) and edge.cells:
        return f"{f'{edge.prefix}+' if edge.prefix else ''}{edge.rows}x{edge.cols}", edge.width
    return edge.shape
