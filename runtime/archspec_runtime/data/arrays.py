"""Data sets that are arrays: a `.npz`, or `.npy` files beside each other."""

import hashlib
import math
import os
import re
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from archspec import InputError
from archspec.graph.canonical import digest
from archspec.graph.types import Image
from archspec.spec.recipe import Data
from archspec_runtime.data.array_files import load_array, npz_member, reading
from archspec_runtime.data.classes import as_text
from archspec_runtime.data.dataset import Images, Labels, Pixels, SkippedFiles, Split, spot_checks
from archspec_runtime.data.hashes import file_hash
from archspec_runtime.data.layout import HELD_OUT, TRAINING, files_by_split
from archspec_runtime.data.pictures import from_array
from archspec_runtime.data.table import Cells, ConcatImages, DataSplits, Table, found_in_files
from archspec_runtime.data.tree import add_skipped

_IMAGE_KEYS = ("images", "image", "x", "arr_0", "data", "imgs")
_LABEL_KEYS = ("labels", "label", "y", "arr_1", "targets", "target", "cls", "class", "fine_labels")
_NOT_COLUMNS = ("mean", "mu", "sigma", "mu_s", "sigma_s")  # whose length may happen to fit
_SPLIT = "|".join((*TRAINING, *HELD_OUT))

Loaders = Mapping[str, Callable[[], Any]]  # of arrays, by name


class Arrays(Images):
    """A memory map's images are read one by one: mapped pages would count as our memory."""

    def __init__(self, images: Any, source: object) -> None:
        is_one = images.ndim == 3 and images.shape[2] in (3, 4) and min(images.shape[:2]) > 4
        if images.dtype != np.uint8 or images.ndim not in (3, 4) or not images.size or is_one:
            found = f"{source} holds {images.dtype} values of shape {images.shape}"
            raise InputError(
                f"{found}\n  hint: images are uint8, (count, height, width[, channels])"
            )
        self.array, self.path = images, None
        if isinstance(images, np.memmap) and images.flags.c_contiguous:
            self.path = Path(str(images.filename))
            self._descriptor = os.open(self.path, os.O_RDONLY)
            weakref.finalize(self, os.close, self._descriptor)

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: int) -> Pixels:
        if not self.path:
            return self.array[index]
        size = math.prod(self.array.shape[1:])
        content = os.pread(self._descriptor, size, self.array.offset + int(index) * size)
        if len(content) < size:
            raise InputError(f"{self.path} ends before image {index}")
        return np.frombuffer(content, np.uint8).reshape(self.array.shape[1:])

    def size(self, index: int) -> tuple[int, int]:
        height, width, _ = self._channels_last(index, 3).shape
        return height, width

    def pixels(self, index: int, shape: Image) -> Pixels:
        return from_array(self._channels_last(index, shape.channels), shape)

    def content_hash(self, without: int | None = None) -> str:
        if self.path and self.path.suffix == ".npy":
            return file_hash(self.path)
        if self.path:  # one of the arrays in a .npz
            return digest(file_hash(self.path), self.array.offset)
        return digest(
            self.array.shape, hashlib.sha256(np.ascontiguousarray(self.array)).hexdigest()
        )

    def legacy_hashes(self, labels: Labels) -> tuple[str, Callable[[], str]]:
        sample, path = hashlib.sha256(repr(self.array.shape).encode() + labels.tobytes()), self.path
        for part in map(self.__getitem__, spot_checks(len(self))) if path else [self.array]:
            sample.update(np.ascontiguousarray(part))
        return (
            sample.hexdigest(),
            lambda: hashlib.sha256(bytes.fromhex(file_hash(path))).hexdigest() if path else "",
        )

    def _channels_last(self, index: int, channels: int) -> Pixels:
        pixels = np.atleast_3d(self[index])
        is_planar = pixels.shape[0] in (1, 3, 4, channels) and 4 < pixels.shape[2] != channels
        return pixels.transpose(1, 2, 0) if is_planar else pixels


def check_filled(array: Any, path: Path) -> Any:
    """For a file with no checksum. A copy or a writer that stopped halfway leaves zeros."""
    if array.dtype.kind not in "iuf" or array.ndim == 0 or len(array) < 3:
        return array
    if array[0].size > 1:
        is_blank = array.dtype == np.uint8 and array[0].any() and not array[-2:].any()
    else:  # labels, which may be sorted; but shuffled ones do not end in a long run of 0
        written = np.trim_zeros(array.ravel(), "b")
        is_blank = (
            len(array) - len(written) > 64
            and 3 * np.count_nonzero(np.diff(written)) > len(written) > 0
        )
    if is_blank:
        hint = "copy or write it again; if those zeros are meant, save it in a .npz"
        raise InputError(f"{path} ends in zeros, as a half-written file does\n  hint: {hint}")
    return array


def from_npy(path: Path, settings: Data) -> DataSplits:
    """With its labels: `y_train.npy` for `x_train.npy`, or `NAME_labels.npy` for any."""
    words = "|".join(_IMAGE_KEYS)
    named = {f"{path.stem}_labels.npy": "labels", path.name: "images"}
    for part in [*re.finditer(rf"(?i:images|(?<![a-z])({words})(?![a-z]))|X", path.stem)][::-1]:
        for word in (w for key in _LABEL_KEYS for w in (key, key.upper(), key.title())):
            named.setdefault(path.name[: part.start()] + word + path.name[part.end() :], "labels")
    files = {
        title: path.with_name(n)
        for n, title in reversed(named.items())
        if path.with_name(n).is_file()
    }
    found = _by_split({title: partial(_npy, file) for title, file in files.items()}, path, settings)
    for word in HELD_OUT:
        other = path.with_name(re.sub(r"(?<![a-z])train(?![a-z])", word, path.name))
        if other != path and other.is_file():
            return DataSplits(found | {"val": from_npy(other, settings).splits["train"]})
    return DataSplits(found)


def from_array_files(
    root: Path, names: Sequence[str], settings: Data, skipped: SkippedFiles
) -> DataSplits:
    """Several `.npz` follow each other, as downsampled ImageNet's. Each `.npy` is a column."""
    if not (archives := [name for name in names if name.lower().endswith(".npz")]):
        loaders = {Path(name).stem.lower(): partial(_npy, root / name) for name in names}
        start = os.path.commonpath([key.replace("_", "/") for key in loaders]).replace("/", "_")
        if (
            len(loaders) > 1
            and start not in loaders
            and not loaders.keys() & _IMAGE_KEYS
            and start not in _IMAGE_KEYS
        ):
            loaders = {key.removeprefix(f"{start}_"): load for key, load in loaders.items()}
        if len(loaders) < len(names):
            loaders = {
                name[:-4].lower().replace("/", "_"): partial(_npy, root / name) for name in names
            }
        return DataSplits(_by_split(loaders, root, settings), skipped)
    if len(archives) == 1:
        add_skipped(skipped, "beside a .npz", set(names) - {*archives})
        return DataSplits(from_npz(root / archives[0], settings).splits, skipped)

    def joined(parts: list[str]) -> Table:
        tables: list[Any] = [from_npz(root / name, settings).splits["train"]() for name in parts]
        columns: dict[str, Images | Cells] = {}
        for title, first in tables[0].columns.items():
            if lacking := [table.source for table in tables if title not in table.columns]:
                raise InputError(f"{lacking[0]} lacks `{title}`, which {tables[0].source} has")
            each = [table.columns[title] for table in tables]
            if isinstance(first, Images):
                columns[title] = ConcatImages(each)
            elif any(column.names != first.names for column in each):
                raise InputError(f"the files in {root} differ in their class_names")
            else:
                columns[title] = Cells.of(
                    np.concatenate([column.whole for column in each]), first.names
                )
        return Table(str(root), sum(table.count for table in tables), columns)

    splits = files_by_split(archives)
    return found_in_files(names, splits, joined, skipped)


def from_npz(path: Path, settings: Data) -> DataSplits:
    """Takes ADM's `arr_0` and `arr_1`, Keras's `x_train` and `y_train`, `images` and `labels`..."""

    def load(key: str) -> Any:
        with reading(path), np.load(path) as archive:
            return npz_member(archive, key)

    with reading(path), np.load(path) as archive:
        return DataSplits(
            _by_split({key.lower(): partial(load, key) for key in archive}, path, settings)
        )


def _npy(path: Path) -> Any:
    return check_filled(load_array(path), path)


def _by_split(arrays: Loaders, source: Path, settings: Data) -> dict[Split, Any]:
    groups: dict[str, dict[str, Callable[[], Any]]] = {}
    for key, load in arrays.items():
        found = re.fullmatch(rf"(?P<a>{_SPLIT})[_-](?P<x>.+)|(?P<y>.+)[_-](?P<b>{_SPLIT})", key)
        word, title = (found["a"] or found["b"], found["x"] or found["y"]) if found else ("", key)
        groups.setdefault(word, {})[title] = load
    keys = [settings.image or "", *_IMAGE_KEYS]
    words = [word for word, group in groups.items() if group.keys() & keys]
    if not words:
        hint = "name the arrays images and labels, or --set data.image=NAME"
        raise InputError(f"{source} holds {', '.join(arrays)}\n  hint: {hint}")
    names = arrays.get("class_names", tuple)
    return {
        split: partial(_table, groups[chosen[0]], names, keys, source)
        for split, chosen in files_by_split(words).items()
    }


def _table(arrays: Loaders, class_names: Callable[[], Any], keys: list[str], source: Path) -> Table:
    image = next(key for key in keys if key in arrays)
    label = next((key for key in _LABEL_KEYS if key in arrays and key != image), None)
    images = Arrays(_in_planes(arrays[image]()) if image == "data" else arrays[image](), source)
    columns: dict[str, Images | Cells] = {image if image == keys[0] else "image": images}
    for key in [key for key in arrays if key not in (image, "class_names", *_NOT_COLUMNS)]:
        try:
            array = arrays[key]()
        except InputError:
            if key == label:
                raise
            continue  # such as pickled notes
        if array.shape[:1] != (len(images),):
            if key == label:
                raise InputError(
                    f"{source} has {len(images)} images, but labels of shape {array.shape}"
                )
        elif array.dtype == np.uint8 and array.ndim in (3, 4):
            columns[key] = Arrays(array, source)
        elif key == label:
            names = (n if isinstance(n, bytes) else str(n) for n in np.atleast_1d(class_names()))
            columns["label"] = Cells.of(array, tuple(map(as_text, names)))
        else:
            columns.setdefault(key, Cells.of(array))
    return Table(str(source), len(images), columns)


def _in_planes(data: Any) -> Any:
    """CIFAR and downsampled ImageNet keep each image as one row: all red, all green, all blue."""
    side = math.isqrt(data.shape[1] // 3) if data.ndim == 2 else 0
    if not side or data.shape[1] != 3 * side**2:
        return data
    some = data[:64].astype(int)
    next_to, three_on = (np.abs(some[:, gap:] - some[:, :-gap]).mean() for gap in (1, 3))
    is_interleaved = side > 1 and three_on < 0.8 * next_to  # then neighbours are other colours
    return data.reshape(-1, side, side, 3) if is_interleaved else data.reshape(-1, 3, side, side)
