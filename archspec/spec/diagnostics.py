"""What is wrong with a spec, where, and how to mend it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

_MOST_CHOICES = 60

# What other tools call our settings.
OTHER_NAMES = {
    "learning_rate": "lr",
    "max_steps": "steps",
    "iterations": "steps",
    "gradient_accumulation_steps": "accumulation",
    "max_grad_norm": "grad_clip",
    "mixed_precision": "precision",
    "dataset": "data",
    "guidance_scale": "cfg",
    "num_inference_steps": "steps",
    "sampler": "solver",
    "resolution": "image_size",
    "hidden_size": "width",
}


@dataclass(frozen=True)
class Place:
    """A position in a file, or a command-line option, which has no line."""

    source: str
    line: int = 0
    column: int = 0
    library: bool = False  # in a shipped file that the user's spec builds on
    shipped: bool = False  # in any shipped file, also the one that the user named

    def __str__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}" if self.line else self.source


@dataclass(frozen=True)
class Problem:
    place: Place
    message: str
    hint: str = ""
    node: str = ""  # the path of the node in which it surfaced
    field: str = ""  # the field or parameter at fault
    callers: tuple[Place, ...] = ()  # the nodes that led into this module, innermost first
    context: str = ""

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.message}", self.context, self.hint and f"hint: {self.hint}"]
        return "\n  ".join(filter(None, lines))


class InputError(Exception):
    """A mistake in what the user supplied. Its text is the whole report."""


class ReportedElsewhere(InputError):
    """An error of a whole job, which another of its processes reports."""


class SpecError(InputError):
    """Every independent problem that was found in a spec."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Fault(ValueError):
    """A problem raised by code that does not know its place; the caller adds that.

    It is a ValueError so that a pydantic validator can raise it.
    """

    def __init__(self, message: str, hint: str = "", field: str = "") -> None:
        super().__init__(message)
        self.message, self.hint, self.field = message, hint, field

    def as_input_error(self) -> InputError:
        """As an error that has no place in a spec."""
        return InputError(f"{self.message}\n  hint: {self.hint}")

    def at(self, place: Place) -> Problem:
        return Problem(place, self.message, self.hint, field=self.field)


def unknown(
    kind: str,
    name: object,
    known: Iterable[str],
    owner: str = "",
    plugin: bool = False,
    also: str = "",
) -> Fault:
    """The fault for a name that is not among `known`.

    Its hint is the nearest one, followed by `also`, or else lists them.
    """
    names = list(dict.fromkeys(known))
    prefix, dot, last = str(name).rpartition(".")
    ours = prefix + dot + OTHER_NAMES.get(last, last)
    if close := get_close_matches(ours if ours in names else str(name), names, n=1):
        hint = f"did you mean `{close[0]}`? {also}".rstrip()
    else:
        some = ", ".join(names[:_MOST_CHOICES]) + ", ..." * (len(names) > _MOST_CHOICES)
        hint = f"choose from {some}" if names else "there are none here: remove it"
    if plugin:
        hint += f"{'' if close else '.'} One of your own needs `modules:`, or --plugin FILE"
    return Fault(f"unknown {kind} `{name}`{owner and f' for {owner}'}", hint)


def listing(items: Sequence[str]) -> str:
    """`a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def shown(value: object) -> str:
    """A value as one would write it in YAML."""
    match value:
        case bool() | None:
            return {True: "true", False: "false", None: "null"}[value]
        case list() | tuple():
            return f"[{', '.join(map(shown, value))}]"
        case dict():
            return f"{{{', '.join(f'{key}: {shown(item)}' for key, item in value.items())}}}"
    return str(value)


def error_message(error: Exception) -> str:
    """An InputError or an OSError, as the user sees it."""
    if isinstance(error, FileExistsError):  # which only making a folder raises here
        return f"{error.filename} is a file, and a folder is needed there"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def error_summary(error: Exception) -> str:
    """A library's error, in one short line."""
    return f"{type(error).__name__}: {str(error).strip().partition('\n')[0][:200]}"


def distinct(problems: Sequence[Problem]) -> list[Problem]:
    """The first of each message at each place, which each member of a union may repeat."""
    return list({(p.place, p.message): p for p in reversed(problems)}.values())[::-1]
