"""Writing files so that a reader sees the old one or the whole new one, never a part."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from archspec.spec.diagnostics import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Gives a hidden path to write a file or a folder at, which becomes `path` if all goes well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    _remove(partial)
    try:
        yield partial
        if partial.is_file():
            with partial.open("rb+") as stream:
                os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        _remove(partial)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def file_stem(name: str) -> str:
    """A name from a spec, which may hold anything, as one harmless part of a path."""
    return re.sub(r"[^\w.-]+", "_", name).lstrip(".-")[:100] or "_"


def refuse_existing(path: Path, force: bool) -> None:
    """A file is replaced only when asked, and a folder with anything in it never."""
    if path.is_dir() and any(path.iterdir()):
        raise InputError(f"{path} is a folder that is not empty\n  hint: choose a new one")
    if path.is_file() and not force:
        raise InputError(
            f"{path} exists\n  hint: choose another path, or add --force to replace it"
        )


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
