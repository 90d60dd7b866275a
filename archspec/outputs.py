"""Where a command may write: the names of outputs, and what is never replaced."""

import re
from pathlib import Path

from archspec.spec.diagnostics import InputError


def file_stem(name: str) -> str:
    """A name from a spec, which may hold anything, as one harmless part of a path."""
    return re.sub(r"[^\w.-]+", "_", name).lstrip(".-")[:100] or "_"


def refuse_existing(
    path: Path, force: bool, is_folder: bool = False, can_force: bool = True
) -> None:
    """A file is replaced only when asked, and a folder with anything in it never."""
    if path.is_dir() and any(path.iterdir()):
        raise InputError(f"{path} is a folder that is not empty\n  hint: choose a new one")
    if path.is_dir() and (path.is_mount() or path.samefile(".")):  # which cannot be swapped
        raise InputError(f"cannot write {path} atomically\n  hint: name a new folder inside it")
    if path.exists() and path.is_dir() != is_folder:
        raise InputError(
            f"{path} is {'not ' if is_folder else ''}a folder\n  hint: choose another path"
        )
    if path.is_file() and not force:
        hint = "choose another path" + (", or add --force to replace it" if can_force else "")
        raise InputError(f"{path} exists\n  hint: {hint}")


def is_folder_name(path: Path, suffixes: tuple[str, ...]) -> bool:
    """Whether an output is meant as a folder, and not as a file with one of these suffixes."""
    suffix = path.suffix.lower()
    if suffix not in suffixes and suffix[1:].isalpha() and not path.is_dir():
        hint = f"write a {', a '.join(suffixes)} or a folder"
        raise InputError(f"cannot write a {suffix} file\n  hint: {hint}")
    return suffix not in suffixes
