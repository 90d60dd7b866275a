"""A data set is named columns: the image, and any of a label, text, vectors and further images."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from archspec.graph.types import Image

Pixels = NDArray[np.uint8]  # (height, width, channels), or a stack of those
Labels = NDArray[np.int64]
Split = Literal["train", "val"]
SkippedFiles = dict[str, list[str]]  # files, by the reason why they are not read


class Images(ABC):
    """A column of images."""

    kind = "image"
    needs_decoding = False  # whether reading is worth many threads

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def pixels(self, index: int, shape: Image) -> Pixels:
        """An image, brought to this size and these channels."""

    @abstractmethod
    def size(self, index: int) -> tuple[int, int]:
        """Its own height and width."""

    @abstractmethod
    def content_hash(self, without: int | None = None) -> str:
        """A hash of every image, wherever it is kept. One in a file of its own can be left out."""

    def check(self) -> None:  # noqa: B027
        """Raise what is wrong with the column as a whole."""

    def legacy_hashes(self, labels: Labels) -> tuple[str, Callable[[], str]] | None:
        """What release 0.1.0 knew this data by, if it read it: a sample's hash, and the whole's."""
        return None


@dataclass(frozen=True)
class Values:
    """A column of text or of vectors."""

    kind: Literal["text", "vector"]
    read: Callable[[int], Any]  # gives a str, or a float32 array


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """One split."""

    images: Images
    labels: Labels  # all zero without classes
    class_names: tuple[str, ...] = ()
    others: dict[str, Images | Values] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # what the image and the label came from
    has_numbers: bool = False  # whether the labels were numbers, which are now the classes' names
    may_flip: bool = True  # whether a mirror image is as good an example
    # The training split has these for the whole source.
    open_held_out: Callable[[], Dataset | None] = lambda: None
    skipped: SkippedFiles = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def pixels(self, index: int, shape: Image) -> Pixels:
        return self.images.pixels(index, shape)

    @cached_property
    def held_out(self) -> Dataset | None:
        return self.open_held_out()

    @property
    def splits(self) -> dict[Split, Dataset]:
        return {"train": self, "val": self.held_out} if self.held_out else {"train": self}

    @property
    def label_hash(self) -> str:
        return hashlib.sha256(self.labels.tobytes()).hexdigest()

    @cached_property
    def by_number(self) -> Dataset:
        """With each label as the number that the source has, and so maybe with empty classes."""
        if not self.has_numbers or int(self.class_names[-1]) + 1 == len(self.class_names):
            return self
        numbers = np.array(self.class_names, np.int64)
        names = tuple(map(str, range(numbers[-1] + 1)))
        return replace(self, labels=numbers[self.labels], class_names=names)


def spot_checks(count: int) -> range:
    """The rows that stand for a large set, and are tried before training."""
    return range(0, count, -(-count // 64))
