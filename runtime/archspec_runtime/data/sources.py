"""Which data a name or a path stands for."""

import re
import shlex
from pathlib import Path
from typing import get_args

from archspec import InputError
from archspec_runtime.data.arrays import npy, npz
from archspec_runtime.data.dataset import SPLIT_NAMES, Dataset, Source, Split
from archspec_runtime.data.folder import files_in, image_folder
from archspec_runtime.data.idx import idx, idx_image_files
from archspec_runtime.data.named import NAMES, named
from archspec_runtime.data.packed import MANIFEST, packed
from archspec_runtime.data.pictures import EXTENSIONS
from archspec_runtime.data.shards import SUFFIXES, shards

_KINDS = f"data is a folder, a .npz, a .npy, parquet or tar shards, or one of {', '.join(NAMES)}"


def open_data(source: str) -> Dataset:
    """The training split, in a form that can be read in any order."""
    data = open_source(source, "train")
    if not isinstance(data, Dataset):
        hint = f"archspec pack {shlex.quote(source)} --out packed --size SIDE"
        raise InputError(f"{source} can only be read in order\n  hint: pack it first: {hint}")
    return data


def splits_of(source: str) -> dict[Split, Source]:
    found = {split: open_source(source, split) for split in get_args(Split)}
    return {split: data for split, data in found.items() if data is not None}


def open_source(source: str, split: Split) -> Source | None:
    """None if there is no validation split. A path here wins over a name."""
    path = Path(source).expanduser()
    if source in NAMES and not path.exists():
        return named(source, split)
    if path.is_dir() and source:
        return _folder(path, split)
    if not path.is_file():
        raise InputError(f"there is no file or folder {source or '``'}\n  hint: {_KINDS}")
    if path.suffix.lower() == ".npz":
        return npz(path, split)
    if split != "train":
        return None
    if path.suffix.lower() == ".npy":
        return npy(path)
    if path.name.lower().endswith(SUFFIXES):
        return shards([path])
    raise InputError(f"cannot read {path} as a data set\n  hint: {_KINDS}")


def _folder(path: Path, split: Split) -> Source | None:
    if (path / MANIFEST).is_file():
        return packed(path, split)
    if files := idx_image_files(path):
        chosen = _of_split([file.name for file in files], split)
        return idx(path / chosen[0]) if chosen else None
    subfolders = {entry.name.lower(): entry for entry in path.iterdir() if entry.is_dir()}
    if "train" in subfolders:
        found = [subfolders[name] for name in SPLIT_NAMES[split] if name in subfolders]
        if not found or (
            not (names := files_in(found[0], EXTENSIONS + SUFFIXES)) and split != "train"
        ):
            return None
        return _files(found[0], names, "train")
    if split != "train" and len(subfolders) > len(SPLIT_NAMES["val"]):
        return None  # these are classes, and listing them all again would take seconds
    return _files(path, files_in(path, EXTENSIONS + SUFFIXES), split)


def _files(root: Path, names: list[str], split: Split) -> Source | None:
    """Images or shards, whichever there are more of; the other kind is a stray."""
    archives = [name for name in names if name.lower().endswith(SUFFIXES)]
    images = [name for name in names if name.lower().endswith(EXTENSIONS)]
    if archives and len(archives) >= len(images):
        chosen = _of_split(archives, split)
        return shards([root / name for name in chosen]) if chosen else None
    return image_folder(root, images) if split == "train" else None


def _of_split(names: list[str], split: Split) -> list[str]:
    """The files that are named for a split. If none is named for training, all of them are."""

    def named_for(word: str) -> list[str]:
        return [name for name in names if word in re.split(r"[^a-z0-9]+", name.lower())]

    if not named_for("train"):
        return names if split == "train" else []
    return next(filter(None, map(named_for, SPLIT_NAMES[split])), [])
