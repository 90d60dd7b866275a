"""What every source of images gives the trainer."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from archspec.graph.types import Image

Pixels = NDArray[np.uint8]  # (height, width, channels), or a stack of those


@dataclass(kw_only=True)
class Dataset(ABC):
    labels: NDArray[np.int64]  # all zero without classes
    class_names: tuple[str, ...]  # empty without classes
    fingerprint: str  # of the content, wherever it is kept
    may_flip: bool  # whether a mirror image is as good an example
    needs_decoding: bool  # whether reading is worth worker processes

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def pixels(self, index: int, shape: Image) -> Pixels:
        """An image, brought to this size and these channels."""
