"""Selectors, such as `blocks[2::3].attn` or `body.up.op(rms_norm)`."""

import re
import sys
from dataclasses import dataclass

from archspec.spec.diagnostics import Fault
from archspec.spec.expressions import MAX_CHARACTERS

BLOCKS = "blocks"

_BOUND = r"\s*(-?\d{1,18})?\s*"
_STEP = re.compile(
    rf"op\(\s*\w+\s*\)|(\w+)(?:\[(?:\s*(-?\d{{1,18}})\s*|{_BOUND}:{_BOUND}(?::{_BOUND})?)\])?",
    re.ASCII,
)


@dataclass(frozen=True)
class Step:
    word: str  # a node's name, `blocks`, or `op(NAME)`
    part: slice | None = None  # of a repeat's iterations, or of the blocks

    @property
    def is_name(self) -> bool:
        return self.word != BLOCKS and not self.word.startswith("op(")

    @property
    def counts_from_the_end(self) -> bool:
        bounds = (self.part.start, self.part.stop, self.part.step) if self.part else ()
        return any(bound is not None and bound < 0 for bound in bounds)

    def takes(self, index: int | None, count: int = sys.maxsize) -> bool:
        return self.part is None or (index is not None and index in range(count)[self.part])


def op_word(name: str) -> str:
    return f"op({name})"


def parse_selector(text: str) -> tuple[Step, ...]:
    if len(text) > MAX_CHARACTERS:
        raise Fault(f"a selector may have {MAX_CHARACTERS} characters at most")
    steps: list[Step] = []
    for word in map(str.strip, text.split(".")):
        if word.isascii() and word.isdecimal() and steps and steps[-1].part is None:
            word = f"{steps.pop().word}[{word}]"  # as a checkpoint's keys have it
        match = _STEP.fullmatch(word)
        if not match or (match[5] and not int(match[5])):
            hint = "write names with dots between, as in body.up.ffn, blocks[2::3].attn or op(silu)"
            raise Fault(f"`{text}` is not a selector", hint)
        index, *bounds = (None if number is None else int(number) for number in match.groups()[1:])
        if not match[1]:
            steps.append(Step(word.replace(" ", "")))
        elif index is not None:
            steps.append(Step(match[1], slice(index, index + 1 or None)))
        else:
            steps.append(Step(match[1], slice(*bounds) if "[" in word else None))
    return tuple(steps)
