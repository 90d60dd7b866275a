"""Columns of image files: in a tree, or in the cells of a table."""

import hashlib
import os
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from archspec import InputError
from archspec.graph.types import Image
from archspec_runtime.data.dataset import Images, Labels, Pixels, spot_checks
from archspec_runtime.data.hashes import as_bytes, combined
from archspec_runtime.data.pictures import check_levels, decoded, opened
from archspec_runtime.data.tree import Tree


class Encoded(Images):
    needs_decoding = True

    def __init__(self, white: float | None) -> None:
        self.white = white

    @abstractmethod
    def file(self, index: int) -> tuple[bytes, str]:
        """Its content, and its name in a message."""

    def check(self) -> None:
        """One dark image says little, so the levels are judged over the set."""
        if self.white is None:
            check_levels(self._readable())

    def pixels(self, index: int, shape: Image) -> Pixels:
        return decoded(*self.file(index), shape, self.white)

    def size(self, index: int) -> tuple[int, int]:
        with opened(*self.file(index)) as picture:
            return picture.height, picture.width

    def _readable(self) -> Iterator[tuple[bytes, str]]:
        for index in spot_checks(len(self)):
            try:
                yield self.file(index)
            except InputError:
                continue


class Files(Encoded):
    def __init__(self, tree: Tree, names: Sequence[str], group: str, white: float | None) -> None:
        """A name is empty where a row has no such image."""
        super().__init__(white)
        self.tree, self.group = tree, group
        self.names = as_bytes(names)

    def __len__(self) -> int:
        return len(self.names)

    def file(self, index: int) -> tuple[bytes, str]:
        if not (name := os.fsdecode(self.names[index])):
            raise InputError(f"{self.tree.root}: row {index} has no image for {self.group}")
        return self.tree.read(name), f"{self.tree.root / name}"

    def rows(self, chosen: Sequence[int]) -> Files:
        names = [os.fsdecode(self.names[row]) for row in chosen]
        return Files(self.tree, names, f"{self.group} from {chosen[0]}", self.white)

    @cached_property
    def _hashes(self) -> NDArray[np.void]:
        return self.tree.hashes(self.names[self.names != b""], self.group)

    def content_hash(self, without: int | None = None) -> str:
        return combined(self._hashes if without is None else np.delete(self._hashes, without))

    def legacy_hashes(self, labels: Labels) -> tuple[str, Callable[[], str]] | None:
        """Of the names below `train/`, and of 64 files."""
        if self.tree.inside:
            return None
        names = self.names
        start = names[0].partition(b"/")[0] + b"/"
        if start.lower() in (b"train/", b"training/") and names[-1].startswith(start):
            names = np.strings.slice(names, len(start), None)
        sample = hashlib.sha256(np.strings.add(names, b"\n").tobytes().replace(b"\0", b"")[:-1])
        for content, _ in self._readable():
            sample.update(content)
        return sample.hexdigest(), self.content_hash
