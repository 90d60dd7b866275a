"""Files inside tar and zip archives, by their offsets. An archive is read through once."""

import gzip
import hashlib
import json
import lzma
import os
import posixpath
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, NamedTuple

from archspec import InputError
from archspec.files import atomic, write_text
from archspec_runtime.data.hashes import as_bytes, cached, stamps
from archspec_runtime.system.progress import say

_IN_A_ZIP = -1  # in place of a size


class Member(NamedTuple):
    file: str  # the archive, or its decompressed copy
    offset: int  # in a zip, its number
    size: int
    sha256: str

    def read(self) -> bytes:
        if self.size == _IN_A_ZIP:
            with _reading(self.file):
                archive = _zip(self.file, os.stat(self.file).st_ctime_ns)  # noqa: PTH116
                return archive.read(archive.filelist[self.offset])
        with open(self.file, "rb", buffering=0) as stream:  # noqa: PTH123
            return os.pread(stream.fileno(), self.size, self.offset)


def members(path: Path) -> dict[str, Member]:
    """By name. A tar inside a tar stands in the names like a folder."""
    [stamp] = stamps(path.parent, as_bytes([path.name]))[0].tolist()
    with cached("archives", path) as memo, _reading(path):
        index: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            index = json.loads(memo.read_bytes())
        copy = memo.with_suffix(".tar")
        is_whole = not index.get("copied") or (
            copy.exists() and copy.stat().st_size == index["copied"]
        )
        if not stamp or index.get("stamp") != stamp or not is_whole:
            index = {"stamp": stamp, **_index(path, copy)}
            with suppress(OSError):
                write_text(memo, json.dumps(index))
    file = str(copy if index["copied"] else path.absolute())
    return {name: Member(file, *place) for name, place in index["members"].items()}


def _index(path: Path, copy: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            files = [(n, entry) for n, entry in enumerate(archive.filelist) if not entry.is_dir()]
            found = [(e.filename, (n, _IN_A_ZIP, _hash(archive.open(e)))) for n, e in files]
        return {"copied": 0, "members": _by_name(found)}
    with tarfile.open(path) as tar:
        content: Any = tar.fileobj
        if is_copied := not isinstance(content, BufferedReader):
            say(f"Decompressing {path} into {copy.parent}, once.")
            with atomic(copy) as partial, partial.open("wb") as stream:
                content.seek(0)
                shutil.copyfileobj(content, stream)
    with (copy if is_copied else path).open("rb") as stream:
        return {"copied": is_copied and copy.stat().st_size, "members": _tar_index(stream, 0)}


def _tar_index(stream: IO[bytes], start: int) -> dict[str, Any]:
    found: list[tuple[str, Any]] = []
    with tarfile.open(fileobj=stream, mode="r:") as tar:
        for entry in tar:
            if entry.isdir():
                continue
            try:
                content: Any = tar.extractfile(entry)  # which follows a link
            except KeyError:
                raise ValueError(f"{entry.name} links to a file outside it") from None
            if content and entry.name.lower().endswith(".tar") and not is_junk_file(entry.name):
                inner = _tar_index(content, start + content.raw.offset)
                found += [(f"{entry.name}/{name}", place) for name, place in inner.items()]
            elif content:
                found.append(
                    (entry.name, (start + content.raw.offset, content.raw.size, _hash(content)))
                )
        _check_end(stream, tar.offset)
    return _by_name(found)


def _check_end(stream: IO[bytes], offset: int) -> None:
    """tarfile takes any bad header for the end, and so also the zeros of a half-copied file.

    The real end is two blocks of zeros, and then only as many as fill a record.
    """
    stream.seek(offset)
    least = 2 * tarfile.BLOCKSIZE
    rest = stream.read(least + tarfile.RECORDSIZE)
    if any(rest) or not least <= len(rest) < least + tarfile.RECORDSIZE:
        raise EOFError(
            f"it is cut short, half copied or has more after its end, at byte {offset:,}"
        )


def is_junk_file(name: str) -> bool:
    """Hidden, or left behind by an archiver or a file server."""
    return any(
        part.startswith((".", "__MACOSX", "@eaDir")) for part in name.split("/") if part != "."
    )


def _by_name(found: list[tuple[str, Any]]) -> dict[str, Any]:
    places: dict[str, Any] = {}
    for written, place in found:
        name = posixpath.normpath("/" + written.replace("\\", "/")).lstrip("/")
        if not is_junk_file(name) and places.setdefault(name, place)[-1] != place[-1]:
            raise ValueError(f"it holds two files named {name}")
    return places


def _hash(stream: Any) -> str:
    content = hashlib.sha256()
    while block := stream.read(2**20):
        content.update(block)
    return content.hexdigest()


@lru_cache(maxsize=64)
def _zip(file: str, changed: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(file)


@contextmanager
def _reading(path: object) -> Iterator[None]:
    damage = tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, gzip.BadGzipFile
    try:
        yield
    except (*damage, EOFError, ValueError, RuntimeError) as error:
        reason = str(error).partition(":\n")[0]
        raise InputError(f"{path}: cannot read this archive ({reason})") from None
