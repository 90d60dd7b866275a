"""The only two ways for a spec's text to reach the source: as a name, or as a literal."""

import keyword
import re
from collections.abc import Iterable

from archspec.graph.ir import Path

WIDTH = 100  # of a line

# Generated code itself uses these.
_OURS = {"self", "super", "range", "zip", "reversed", "len", "nn", "Tensor", "Sequence"}


class Names:
    """Hands out identifiers that differ from each other and from those that are taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = {*_OURS, *keyword.kwlist, *taken}

    def fresh(self, wanted: str) -> str:
        name, count = identifier(wanted), 1
        while name in self.taken:
            count += 1
            name = f"{wanted}{'_' if wanted[-1].isdigit() else ''}{count}"
        self.taken.add(name)
        return name


def identifier(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"{name!r} is not an identifier")
    return name


def class_name(text: str) -> str:
    """`jit_block` as `JitBlock`. A spec's name is a file's, so it may hold anything."""
    name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[A-Za-z0-9]+", text))
    return name if name[:1].isalpha() else f"Model{name}"


def attribute(path: Path) -> str:
    return "self" + "".join(f"[{s}]" if isinstance(s, int) else f".{identifier(s)}" for s in path)


def stem(path: Path) -> str:
    """The last name in it."""
    return next(step for step in reversed(path) if isinstance(step, str))


def literal(value: object) -> str:
    match value:
        case tuple() | list():
            return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
        case str():
            text = ascii(str(value))
            return text if '"' in text else f'"{text[1:-1]}"'
        case int() | float() | None:
            return repr(value)
    raise TypeError(f"a layer's argument must be a number, text or a tuple, not {value!r}")
