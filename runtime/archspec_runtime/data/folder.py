"""A folder of image files, with or without a subfolder for each class."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from archspec import InputError
from archspec.graph.types import Image
from archspec_runtime.data.classes import as_text
from archspec_runtime.data.dataset import Dataset, Pixels, in_order, spot_checks
from archspec_runtime.data.pictures import EXTENSIONS, decoded, opened
from archspec_runtime.progress import say


@dataclass(kw_only=True)
class Folder(Dataset):
    root: Path
    files: NDArray[np.bytes_]  # in one array, which takes far less memory than a list

    def pixels(self, index: int, shape: Image) -> Pixels:
        path = self.root / os.fsdecode(self.files[index])
        return decoded(path, str(path), shape)

    def own_size(self) -> tuple[int, int]:
        path = self.root / os.fsdecode(self.files[0])
        with opened(path, str(path)) as picture:
            return picture.height, picture.width

    def unread_files(self) -> list[Path]:
        return [self.root / os.fsdecode(name) for name in self.files]


def image_folder(root: Path, files: list[str]) -> Folder:
    """Classes are the subfolders in order of name, or of number if all names are numbers."""
    loose = [name for name in files if "/" not in name]
    nested = [name for name in files if "/" in name]
    names = in_order({name.partition("/")[0] for name in nested})
    if not files:
        raise InputError(f"{root} holds no images\n  hint: these count: {' '.join(EXTENSIONS)}")
    if loose and nested:
        if len(names) < 2 or len(loose) * len(names) >= len(nested):
            raise InputError(
                f"{root} has {len(loose)} images of its own and {len(nested)} in subfolders\n"
                "  hint: put every image in a class's subfolder, or none of them"
            )
        say(f"Leaving out {len(loose)} images that are in no class's folder, such as {loose[0]}.")
    files, numbers = nested or loose, {name: number for number, name in enumerate(names)}
    content = hashlib.sha256(os.fsencode("\n".join(files)))
    for index in spot_checks(len(files)):
        content.update((root / files[index]).read_bytes())
    return Folder(
        root=root,
        files=np.array([os.fsencode(name) for name in files]),
        labels=np.array([numbers.get(name.partition("/")[0], 0) for name in files], np.int64),
        class_names=tuple(map(as_text, names)),
        fingerprint=content.hexdigest(),
        needs_decoding=True,
    )


def files_in(root: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Relative paths, sorted. Hidden files and what archivers leave behind are passed over."""
    found = []
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_raise):
        real = os.path.realpath(folder)
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "__MACOSX", "@eaDir"))
            and not Path(real).is_relative_to(os.path.realpath(Path(folder, name)))  # a link up
        ]
        prefix = f"{Path(folder).relative_to(root).as_posix()}/".removeprefix("./")
        found += [prefix + n for n in names if n.lower().endswith(suffixes) and n[0] != "."]
    return sorted(found)


def _raise(error: OSError) -> None:
    raise error
