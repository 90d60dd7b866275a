"""Writing files so that a reader sees the old one or the whole new one, never a part."""

import fcntl
import glob
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

from archspec.spec.diagnostics import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Gives a hidden path to write a file or a folder at, which becomes `path` if all goes well."""
    path = path.resolve()  # `.` has no name, and a link should stay one
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{secrets.token_hex(4)}-{path.name}")
    try:
        yield partial
        if partial.is_file():
            _sync(partial)
        partial.replace(path)
        with suppress(OSError):  # some network file systems cannot sync a folder
            _sync(path.parent)
    except OSError as error:  # such as a full disk, which names no file
        is_ours = not error.filename or str(error.filename).startswith(str(partial))
        error.filename = str(path) if is_ours and error.strerror else error.filename
        raise
    finally:
        _remove(partial)


@contextmanager
def synced(path: Path) -> Iterator[IO[bytes]]:
    """A file to write, which is on the disk at the end."""
    with path.open("wb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def locked(path: Path, if_held: str = "") -> Iterator[None]:
    """Hold a lock that ends with its process. Wait for it, or else fail with `if_held`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = path.open("a")
    except OSError as error:  # the lock's own name would mean nothing to a user
        raise OSError(error.errno, error.strerror, str(path.parent)) from None
    with lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | (fcntl.LOCK_NB if if_held else 0))
        except BlockingIOError, PermissionError:
            raise InputError(if_held) from None
        yield


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """For a large output: keep others from making it too, and clear what a killed try has left."""
    place = path.resolve()
    lock = place.with_name(f".lock-{place.name}")
    with locked(lock, if_held=f"another process is writing {path}"):
        for leftover in place.parent.glob(f".partial-????????-{glob.escape(place.name)}"):
            _remove(leftover)
        try:
            yield
        finally:
            lock.unlink()


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "archspec", name)


def refuse_newer(path: Path, found: int, known: int) -> None:
    if found > known:
        message = f"{path} has format {found}, and this release reads up to {known}"
        raise InputError(f"{message}\n  hint: upgrade archspec")


def set_aside(path: Path) -> Path:
    """Rename a file that would be written over, as `metrics-1.jsonl`."""
    names = (path.with_stem(f"{path.stem}-{number}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def read_rows(path: Path) -> list[dict[str, Any]]:
    """A JSON object from each line, if the file is there."""
    rows = []
    for line in path.read_text(errors="replace").splitlines() if path.exists() else []:
        with suppress(json.JSONDecodeError):  # a line that a kill cut short
            rows.append(json.loads(line))
    return rows


def write_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
