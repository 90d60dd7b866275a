"""A folder of IDX files, laid out like MNIST."""

import gzip
import math
import zlib
from functools import partial
from pathlib import Path

import numpy as np

from archspec import InputError
from archspec_runtime.data.arrays import Arrays, check_filled
from archspec_runtime.data.dataset import Images, Pixels
from archspec_runtime.data.layout import files_by_split
from archspec_runtime.data.table import Cells, DataSplits, Table


def from_idx(folder: Path, names: tuple[str, ...] = ()) -> DataSplits | None:
    files = sorted(p.name for p in folder.glob("[!.]*images?idx3-ubyte*") if p.is_file())
    splits = files_by_split(files).items() if files else ()
    return (
        DataSplits({s: partial(_table, folder / own[0], names) for s, own in splits})
        if files
        else None
    )


def _table(path: Path, names: tuple[str, ...]) -> Table:
    """An image file with the labels beside it. It may hold writing, so no flips."""
    stem = path.name.partition("images")[0]
    label_files = sorted(p for p in path.parent.iterdir() if p.name.startswith(f"{stem}labels"))
    images = Arrays(_read(path, dimensions=3), path)
    columns: dict[str, Images | Cells] = {"image": images}
    if label_files:
        if len(labels := _read(label_files[0], dimensions=1)) != len(images):
            raise InputError(f"{path} has {len(images)} images, but {len(labels)} labels")
        columns["label"] = Cells.of(labels, names)
    return Table(str(path), len(images), columns, may_flip=False)


def _read(path: Path, dimensions: int) -> Pixels:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", dimensions, offset=4).tolist()
        if content[:4] != bytes([0, 0, 8, dimensions]) or not math.prod(shape):
            raise ValueError(f"it is not an array of bytes with {dimensions} dimensions")
        array = np.frombuffer(content, np.uint8, offset=4 + 4 * dimensions).reshape(shape)
        return array if path.suffix == ".gz" else check_filled(array, path)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"{path}: cannot read this IDX file ({error})") from None
