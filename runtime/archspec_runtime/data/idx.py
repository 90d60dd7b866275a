"""A folder of IDX files, laid out like MNIST."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from archspec import InputError
from archspec_runtime.data.arrays import Arrays, filled
from archspec_runtime.data.dataset import Pixels


def idx_image_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*images?idx3-ubyte*") if path.is_file())


def idx(path: Path, names: tuple[str, ...] = ()) -> Arrays:
    """An image file with the labels beside it. It may hold writing, so no flips."""
    stem = path.name.partition("images")[0]
    label_files = sorted(p for p in path.parent.iterdir() if p.name.startswith(f"{stem}labels"))
    labels = _read(label_files[0], dimensions=1) if label_files else None
    data = Arrays.of(_read(path, dimensions=3), labels, path, names, flip=False)
    return data if path.suffix == ".gz" else filled(data, path)


def _read(path: Path, dimensions: int) -> Pixels:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
        if content[:4] != bytes([0, 0, 8, dimensions]) or not math.prod(shape):
            raise ValueError(f"it is not an array of bytes with {dimensions} dimensions")
        return np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: cannot read this IDX file ({error})") from None
