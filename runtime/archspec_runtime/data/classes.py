"""The names of classes. Two classes may have one name, as ImageNet's bird and machine, "crane"."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence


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


def matched(names: Sequence[str], others: Sequence[str]) -> dict[int, int]:
    """For each class that both lists have, its label among `others`.

    Classes with one name match in order, if both lists have equally many of them.
    """
    ours, theirs = labels_named(names), labels_named(others)
    return {
        **dict(zip(labels, theirs[name], strict=True))
        for name, labels in ours.items()
        if len(labels) == len(theirs.get(name, ()))
    }
