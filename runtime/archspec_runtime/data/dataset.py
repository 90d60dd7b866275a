"""What every source of images gives: a data set to index, or records to read in order."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from archspec import InputError
from archspec.graph.types import Image
from archspec_runtime.data.classes import as_text

Pixels = NDArray[np.uint8]  # (height, width, channels), or a stack of those
Labels = NDArray[np.int64]
Split = Literal["train", "val"]
Record = tuple[Callable[[Image], Pixels], int | str | None]  # an image yet to be read, its class

# What folders, files and arrays of each split are called, the preferred name first.
SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "validation", "valid", "test", "testing", "t10k"),
}
MAX_CLASSES = 1_000_000


@dataclass(kw_only=True)
class Source(ABC):
    class_names: tuple[str, ...]  # empty without classes, or where only the records can tell
    may_flip: bool = True  # whether a mirror image is as good an example

    @abstractmethod
    def records(self) -> Iterator[Record]: ...


@dataclass(kw_only=True)
class Dataset(Source):
    labels: Labels  # all zero without classes
    fingerprint: str  # of the content, wherever it is kept
    needs_decoding: bool = False  # whether reading is worth many threads

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def pixels(self, index: int, shape: Image) -> Pixels:
        """An image, brought to this size and these channels."""

    @abstractmethod
    def own_size(self) -> tuple[int, int]:
        """The first image's height and width."""

    @abstractmethod
    def unread_files(self) -> list[Path]:
        """Those whose content the fingerprint only samples."""

    def records(self) -> Iterator[Record]:
        for index, label in enumerate(self.labels):
            yield partial(self.pixels, index), int(label) if self.class_names else None


def numbered(
    labels: NDArray[np.generic] | None, count: int, names: tuple[str, ...], source: object
) -> tuple[Labels, tuple[str, ...]]:
    """Labels as people store them, as numbers from 0 with a name for each."""
    if labels is None:
        return np.zeros(count, np.int64), ()
    if labels.shape not in ((count,), (count, 1)):
        message = f"{source} has {count} images, but labels of shape {labels.shape}"
        raise InputError(f"{message}\n  hint: give each image one number or name, not one-hot")
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        words = list(map(as_text, labels.tolist()))
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            message = f"{source} gives its labels by name, but several classes are `{twice[0]}`"
            raise InputError(f"{message}\n  hint: give them by number")
        names = tuple(in_order({*names, *words}))
        numbers = {name: number for number, name in enumerate(names)}
        return np.array([numbers[word] for word in words], np.int64), names
    if labels.dtype.kind not in "biuf" or (labels != (whole := labels.astype(np.int64))).any():
        raise InputError(f"{source}: labels must be whole numbers or names")
    if (whole == -1).all():  # as test sets have it
        return np.zeros(count, np.int64), ()
    most = len(names) or MAX_CLASSES
    if whole.min() < 0 or whole.max() >= most:
        found = f"{source} has labels from {whole.min()} to {whole.max()}"
        raise InputError(f"{found}\n  hint: they must be from 0 to {most - 1}")
    return whole, names or tuple(map(str, range(whole.max() + 1)))


def spot_checks(count: int) -> range:
    """The images that stand for a large set: they are hashed, and tried before training."""
    return range(0, count, -(-count // 64))


def in_order(names: set[str]) -> list[str]:
    """By name, or by number if all are numbers."""
    return sorted(names, key=int) if all(name.isdecimal() for name in names) else sorted(names)
