"""Data sets that are arrays of pixels: in memory, or in a `.npy` file that stays on disk."""

import atexit
import hashlib
import math
import os
import shutil
import struct
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from archspec import InputError
from archspec.graph.types import Image
from archspec_runtime.data.classes import as_text
from archspec_runtime.data.dataset import SPLIT_NAMES, Dataset, Pixels, Split, numbered, spot_checks
from archspec_runtime.data.pictures import from_array

LARGE_BYTES = 2**28
_IMAGE_KEYS = ("images", "image", "x", "arr_0", "data")
_LABEL_KEYS = ("labels", "label", "y", "arr_1", "targets", "target", "cls", "class")


@dataclass
class _OnDisk:
    """A memory map's images, read one by one: pages that are mapped would count as our memory."""

    path: Path
    offset: int
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        self._descriptor = os.open(self.path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __getitem__(self, index: int) -> Pixels:
        size = math.prod(self.shape[1:])
        content = os.pread(self._descriptor, size, self.offset + int(index) * size)
        if len(content) < size:
            raise InputError(f"{self.path} ends before image {index}")
        return np.frombuffer(content, np.uint8).reshape(self.shape[1:])


@dataclass(kw_only=True)
class Arrays(Dataset):
    images: Pixels | _OnDisk

    @classmethod
    def of(
        cls, images: Any, labels: Any, source: object, names: tuple[str, ...] = (), *, flip: bool
    ) -> Arrays:
        if images.dtype != np.uint8 or images.ndim not in (3, 4) or not images.size:
            found = f"{source} holds {images.dtype} values of shape {images.shape}"
            raise InputError(
                f"{found}\n  hint: images are uint8, (count, height, width[, channels])"
            )
        numbers, names = numbered(labels, len(images), names, source)
        content = hashlib.sha256(repr(images.shape).encode() + numbers.tobytes())
        if isinstance(images, np.memmap) and images.flags.c_contiguous:
            images = _OnDisk(Path(str(images.filename)), images.offset, images.shape)
            for index in spot_checks(len(numbers)):
                content.update(images[index].data)
        else:
            content.update(np.ascontiguousarray(images).data)
        fingerprint = content.hexdigest()
        return cls(
            images=images, labels=numbers, class_names=names, fingerprint=fingerprint, may_flip=flip
        )

    def unread_files(self) -> list[Path]:
        return [self.images.path] if isinstance(self.images, _OnDisk) else []

    def own_size(self) -> tuple[int, int]:
        height, width, _ = self._channels_last(0, 3).shape
        return height, width

    def pixels(self, index: int, shape: Image) -> Pixels:
        return from_array(self._channels_last(index, shape.channels), shape)

    def _channels_last(self, index: int, channels: int) -> Pixels:
        pixels = np.atleast_3d(self.images[index])
        is_planar = pixels.shape[0] in (1, 3, 4, channels) and 4 < pixels.shape[2] != channels
        return pixels.transpose(1, 2, 0) if is_planar else pixels


def npy(path: Path) -> Arrays:
    """Its labels lie beside it, with `labels` in place of `images`, or `NAME_labels.npy`."""
    names = [path.name.replace("images", "labels"), f"{path.stem}_labels.npy"]
    beside = [path.with_name(name) for name in names if name != path.name]
    labels = next((load_array(other) for other in beside if other.is_file()), None)
    return filled(Arrays.of(load_array(path), labels, path, flip=True), path)


def filled(data: Arrays, path: Path) -> Arrays:
    """For a file with no checksum. A copy or a writer that stopped halfway leaves zeros."""
    last = len(data) - 1
    if last > 1 and data.images[0].any() and not any(data.images[last - n].any() for n in (0, 1)):
        hint = "copy or write it again; if its last images really are black, save it as a .npz"
        raise InputError(f"{path} ends in zeros, as a half-written file does\n  hint: {hint}")
    return data


def load_array(path: Path) -> Any:
    with reading(path):
        return np.load(path, mmap_mode="r")


def npz(path: Path, split: Split) -> Arrays | None:
    """Takes ADM's `arr_0` and `arr_1`, Keras's `x_train` and `y_train`, `images` and `labels`..."""
    forms = [form for name in SPLIT_NAMES[split] for form in (f"{{}}_{name}", f"{name}_{{}}")]
    with reading(path), np.load(path) as archive:
        keys = {key.lower(): key for key in archive}
        for form in [*forms, "{}"] if split == "train" else forms:
            images, labels = (
                next(
                    (_member(archive, keys[key]) for key in map(form.format, known) if key in keys),
                    None,
                )
                for known in (_IMAGE_KEYS, _LABEL_KEYS)
            )
            if images is not None:
                names = archive[keys["class_names"]].tolist() if "class_names" in keys else ()
                texts = (as_text(n if isinstance(n, bytes) else str(n)) for n in names)
                return Arrays.of(images, labels, path, tuple(texts), flip=True)
    if split == "train":
        raise InputError(
            f"{path} holds {', '.join(keys)}\n  hint: name the arrays images and labels"
        )
    return None


def _member(archive: Any, key: str) -> Any:
    """A large array stays on disk: in the archive, or in a temporary file if it is compressed."""
    entry = archive.zip.getinfo(f"{key}.npy")
    if entry.file_size < LARGE_BYTES:
        return archive[key]
    if entry.compress_type != zipfile.ZIP_STORED:
        atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
        return np.load(archive.zip.extract(entry, folder), mmap_mode="r")
    with Path(archive.zip.filename).open("rb") as file:
        file.seek(entry.header_offset + 26)  # where a zip entry says how long its header is
        file.seek(sum(struct.unpack("<HH", file.read(4))), os.SEEK_CUR)
        np.lib.format.read_magic(file)
        shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.hasobject:
            raise ValueError("it holds Python objects")
        return np.memmap(file.name, dtype, "r", file.tell(), shape, "F" if is_fortran else "C")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        TypeError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
        TokenError,
        SyntaxError,
    ) as error:
        raise InputError(f"{path} is not a whole array file without pickles ({error})") from None
