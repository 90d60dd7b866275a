"""Writing files so that a reader sees the old one or the whole new one, never a part."""

import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from archspec.spec.diagnostics import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Gives a hidden path to write a file or a folder at, which becomes `path` if all goes well."""
    path = path.resolve()  # `.` has no name, and a link should stay one
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    _remove(partial)
    try:
        yield partial
        if partial.is_file():
            with partial.open("rb+") as stream:
                os.fsync(stream.fileno())
        partial.replace(path)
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
    with path.open("a") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | (fcntl.LOCK_NB if if_held else 0))
        except (BlockingIOError, PermissionError):
            raise InputError(if_held) from None
        yield


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "archspec", name)


def refuse_newer(path: Path, found: int, known: int) -> None:
    if found > known:
        message = f"{path} has format {found}, and this release reads up to {known}"
        raise InputError(f"{message}\n  hint: upgrade archspec")


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def file_stem(name: str) -> str:
    """A name from a spec, which may hold anything, as one harmless part of a path."""
    return re.sub(r"[^\w.-]+", "_", name).lstrip(".-")[:100] or "_"


def refuse_existing(path: Path, force: bool, is_folder: bool = False) -> None:
    """A file is replaced only when asked, and a folder with anything in it never."""
    if path.is_dir() and any(path.iterdir()):
        raise InputError(f"{path} is a folder that is not empty\n  hint: choose a new one")
    if path.exists() and path.is_dir() != is_folder:
        raise InputError(f"{path} is {'not ' * is_folder}a folder\n  hint: choose another path")
    if path.is_file() and not force:
        raise InputError(
            f"{path} exists\n  hint: choose another path, or add --force to replace it"
        )


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
