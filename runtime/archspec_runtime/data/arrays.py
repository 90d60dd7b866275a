"""Data sets that are arrays of pixels: the embedded digits, and IDX files."""

import gzip
import hashlib
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from archspec import InputError
from archspec.graph.types import Image
from archspec_runtime.data.dataset import Dataset, Pixels
from archspec_runtime.data.pictures import from_array


@dataclass(kw_only=True)
class Arrays(Dataset):
    images: Pixels

    @classmethod
    def of(cls, images: Pixels, labels: NDArray[np.integer] | None, may_flip: bool) -> "Arrays":
        classes = 0 if labels is None else int(labels.max()) + 1
        numbers = np.zeros(len(images), np.int64) if labels is None else labels.astype(np.int64)
        content = hashlib.sha256(repr(images.shape).encode() + numbers.tobytes())
        content.update(np.ascontiguousarray(images).data)
        return cls(
            images=images if images.ndim == 4 else images[..., None],
            labels=numbers,
            class_names=tuple(map(str, range(classes))),
            fingerprint=content.hexdigest(),
            may_flip=may_flip,
            needs_decoding=False,
        )

    def pixels(self, index: int, shape: Image) -> Pixels:
        return from_array(self.images[index], shape)


def digits() -> Arrays:
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak), 8x8 with 17 grey levels."""
    from sklearn.datasets import load_digits

    data = load_digits()
    return Arrays.of((data.images * 255 / 16).round().astype(np.uint8), data.target, False)


def idx_image_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*images?idx3-ubyte*") if path.is_file())


def idx(folder: Path) -> Arrays:
    """The training split of a folder laid out like MNIST. It may hold writing, so no flips."""
    files = idx_image_files(folder)
    path = next((file for file in files if "train" in file.name), files[0])
    images = _read_idx(path, dimensions=3)
    stem = path.name.partition("images")[0]
    label_files = sorted(p for p in folder.iterdir() if p.name.startswith(f"{stem}labels"))
    labels = _read_idx(label_files[0], dimensions=1) if label_files else None
    if labels is not None and len(labels) != len(images):
        message = f"{label_files[0]} has {len(labels)} labels for the {len(images)} images"
        raise InputError(f"{message} of {path.name}")
    return Arrays.of(images, labels, may_flip=False)


def _read_idx(path: Path, dimensions: int) -> Pixels:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
        if content[:4] != bytes([0, 0, 8, dimensions]) or not math.prod(shape):
            raise ValueError(f"it is not an array of bytes with {dimensions} dimensions")
        return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: cannot read this IDX file ({error})") from None
