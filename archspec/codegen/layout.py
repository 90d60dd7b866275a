"""Breaking an expression into lines: on one if it fits, else its items on one, else one on each."""

from collections.abc import Sequence
from dataclasses import dataclass

from archspec.codegen.names import WIDTH

INDENT = 8  # of a method's body


@dataclass(frozen=True)
class Bracket:
    opening: str
    items: Sequence[Text]
    closing: str
    separator: str = ","
    one_per_line: bool = False  # an item on each line, even if all would fit on one

    @property
    def inside(self) -> str:
        return f"{self.separator} ".join(map(str, self.items))

    def __str__(self) -> str:
        return self.opening + self.inside + self.closing


Text = Bracket | str


def after(start: str, text: Text) -> Text:
    if isinstance(text, str):
        return start + text
    return Bracket(
        start + text.opening, text.items, text.closing, text.separator, text.one_per_line
    )


def fits(line: str, indent: int = INDENT) -> bool:
    return indent + len(line) <= WIDTH


def lines(text: Text, indent: int = INDENT, end: str = "") -> list[str]:
    if isinstance(text, str) or (not _is_tall(text) and fits(f"{text}{end}", indent)):
        return [f"{text}{end}"]
    if not _is_tall(text) and fits(text.inside, indent + 4):
        inner = [text.inside]
    else:
        inner = [line for item in text.items for line in lines(item, indent + 4, text.separator)]
    return [text.opening, *(f"    {line}" for line in inner), text.closing + end]


def _is_tall(text: Text) -> bool:
    return isinstance(text, Bracket) and (text.one_per_line or any(map(_is_tall, text.items)))
