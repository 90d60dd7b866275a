"""numpy's files. A large array stays on the disk."""

import atexit
import os
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from archspec import InputError

LARGE_BYTES = 2**28


def load_array(path: Path) -> Any:
    with reading(path):
        return np.load(path, mmap_mode="r")


def npz_member(archive: Any, key: str) -> Any:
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
        raise InputError(f"{path} is truncated, or is not a plain array file ({error})") from None


def write_npy_header(
    stream: IO[bytes], count: int, shape: tuple[int, ...], dtype: str = "|u1"
) -> None:
    """numpy leaves room for the count to grow, so this can be written again over itself."""
    header = {"descr": dtype, "fortran_order": False, "shape": (count, *shape)}
    np.lib.format.write_array_header_1_0(stream, header)
