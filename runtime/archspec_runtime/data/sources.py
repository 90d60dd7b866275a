"""Which data a name or a path stands for."""

import re
import shlex
from difflib import get_close_matches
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
        near = get_close_matches(source, [*NAMES, *map(str, path.parent.glob("*"))], 1, 0.8)
        hint = f"did you mean {near[0]}?" if near else _KINDS
        raise InputError(f"there is no file or folder {source or '``'}\n  hint: {hint}")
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
    splits = {
        key: [subfolders[n] for n in names if n in subfolders] for key, names in SPLIT_NAMES.items()
    }
    others = set(subfolders.values()) - {*splits["train"], *splits["val"]}
    if not splits["train"] or _is_a_class(splits["train"][0], others):
        if split != "train" and len(subfolders) > len(SPLIT_NAMES["val"]):
            return None  # these are classes, and listing them all again would take seconds
        return _files(path, files_in(path, EXTENSIONS + SUFFIXES), split)
    names = files_in(splits[split][0], EXTENSIONS + SUFFIXES) if splits[split] else []
    return _files(splits[split][0], names, None) if names or split == "train" else None


def _is_a_class(train: Path, others: set[Path]) -> bool:
    """`train` may be the vehicle: then it holds images itself, as the folders beside it do."""

    def holds_images(folder: Path) -> bool:
        return any(entry.name.lower().endswith(EXTENSIONS) for entry in folder.iterdir())

    has_classes = any(entry.is_dir() and entry.name[0] != "." for entry in train.iterdir())
    return not has_classes and any(f.name[0] != "." and holds_images(f) for f in others)


def _files(root: Path, names: list[str], split: Split | None) -> Source | None:
    """Images or shards, whichever there are more of; the other kind is a stray."""
    archives = [name for name in names if name.lower().endswith(SUFFIXES)]
    images = [name for name in names if name.lower().endswith(EXTENSIONS)]
    if archives and len(archives) >= len(images):
        chosen = _of_split(archives, split) if split else archives
        return shards([root / name for name in chosen]) if chosen else None
    return None if split == "val" else image_folder(root, images)


def _of_split(names: list[str], split: Split) -> list[str]:
    """The files that are named for a split. If none is named for training, the unnamed ones."""

    def named_for(*words: str) -> list[str]:
        return [name for name in names if {*words} & {*re.findall(r"t10k|[a-z]+", name.lower())}]

    held_out = named_for(*SPLIT_NAMES["val"])
    training = named_for(*SPLIT_NAMES["train"]) or [name for name in names if name not in held_out]
    if split == "train":
        return training or names
    chosen = next(filter(None, map(named_for, SPLIT_NAMES["val"])), []) if training else []
    return [name for name in chosen if name not in training]
