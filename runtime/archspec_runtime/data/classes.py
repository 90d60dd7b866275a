"""Classes and their names. Two may have one name, as ImageNet's bird and machine, "crane"."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from archspec import InputError
from archspec_runtime.data.dataset import Labels

MAX_CLASSES = 1_000_000
_NO_LABELS = "hint: --set data.label=NAME takes another column, and none trains without labels"


def as_text(name: str | bytes) -> str:
    """A file's name may hold bytes that are not UTF-8. They are spelt out, as in `caf\\xe9`."""
    return os.fsencode(name).decode(errors="backslashreplace")


def labels_named(names: Sequence[str]) -> dict[str, list[int]]:
    labels = defaultdict(list)
    for label, name in enumerate(names):
        labels[plain(name)].append(label)
    return dict(labels)


def plain(name: str) -> str:
    """macOS keeps an accent apart from its letter."""
    return unicodedata.normalize("NFC", as_text(name))


def match_classes(names: Sequence[str], others: Sequence[str]) -> dict[int, int]:
    """For each class that both lists have, its label among `others`.

    Classes with one name match in order, if both lists have equally many of them.
    """
    ours, theirs = labels_named(names), labels_named(others)
    return {
        **dict(zip(labels, theirs[name], strict=True))
        for name, labels in ours.items()
        if len(labels) == len(theirs.get(name, ()))
    }


def encode_labels(
    labels: Any, names: tuple[str, ...], source: object
) -> tuple[Labels, tuple[str, ...], bool]:
    """Labels as people store them, as numbers from 0; the classes' names; and if those are numbers.

    Without `names`, only those numbers are classes that some image has.
    """
    if not isinstance(labels, np.ndarray):
        labels = _as_array(labels, source)
    if labels.ndim != 1 and labels.shape[1:] != (1,):
        message = f"{source} has labels of shape {labels.shape}"
        raise InputError(f"{message}\n  hint: give each image one number or name, not one-hot")
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        words, places = np.unique(labels, return_inverse=True)
        texts = list(map(as_text, words.tolist()))
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            message = f"{source} gives its labels by name, but several classes are `{twice[0]}`"
            raise InputError(f"{message}\n  hint: give them by number")
        names = tuple(in_order({*names, *texts}))
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers[text] for text in texts], np.int64)[places], names, False
    if labels.dtype.kind not in "biuf" or (labels != labels.round()).any():
        raise InputError(f"{source}: labels must be whole numbers or names\n  {_NO_LABELS}")
    if (labels == -1).all():  # as test sets have it
        return np.zeros(len(labels), np.int64), (), False
    most = len(names) or MAX_CLASSES
    if labels.min() < 0 or labels.max() >= most:
        found = f"{source} has labels from {labels.min()} to {labels.max()}"
        raise InputError(f"{found}\n  hint: they must be from 0 to {most - 1}")
    if names:
        return labels.astype(np.int64), names, False
    used, places = np.unique(labels.astype(np.int64), return_inverse=True)
    return places, tuple(map(str, used)), True


def _as_array(cells: Sequence[Any], source: object) -> NDArray[Any]:
    """From a table's cells, in which 3, "3" and 3.0 are one class."""
    if not all(isinstance(cell, int | float | str | None) for cell in cells):
        raise InputError(f"{source}: each label must be one number or one name\n  {_NO_LABELS}")
    texts = {cell: "" if cell is None else str(cell).strip() for cell in set(cells)}
    if 0 < (missing := sum(not texts[cell] for cell in cells)) < len(cells):
        message = f"{missing:,} of the {len(cells):,} images in {source} have no label"
        raise InputError(f"{message}\n  {_NO_LABELS}")
    if all(re.fullmatch(r"(-?\d{1,18}(\.0*)?|True|False)?", text) for text in texts.values()):
        words = {"": -1, "False": 0, "True": 1}
        numbers = {
            c: words[t] if t in words else int(t.partition(".")[0]) for c, t in texts.items()
        }
        return np.array([numbers[cell] for cell in cells], np.int64)
    if any(isinstance(cell, float) for cell in texts):
        raise InputError(f"{source}: labels must be whole numbers or names\n  {_NO_LABELS}")
    composed = {plain(text): text for text in sorted(texts.values())}
    texts = {cell: composed[plain(text)] for cell, text in texts.items()}
    spellings: dict[str, str] = {}
    for text in sorted(text for text in texts.values() if len(text) > 2):  # `A` and `a` may be two
        loose = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        if (other := spellings.setdefault(loose, text)) != text:
            hint = "spell one class in one way, or give the labels as numbers"
            raise InputError(f"{source} has the labels `{other}` and `{text}`\n  hint: {hint}")
    return np.array([texts[cell] for cell in cells])


def in_order(names: set[str]) -> list[str]:
    """By name, or by number if all are numbers."""
    are_numbers = all(name.isdecimal() for name in names)
    return sorted(sorted(names), key=int) if are_numbers else sorted(names)
