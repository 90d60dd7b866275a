"""The files of a data set by name, whether they lie in a folder or in archives."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from archspec import InputError
from archspec_runtime.data.archives import Member, is_junk_file, members
from archspec_runtime.data.dataset import SkippedFiles
from archspec_runtime.data.hashes import Names, as_bytes, hash_files
from archspec_runtime.system.progress import progress

OTHER_SPLIT = "in neither the training nor the validation split"
OUR_MARK = ".archspec"  # a file in each folder of pictures that archspec writes


@dataclass(frozen=True)
class Tree:
    root: Path
    inside: dict[str, Member] = field(default_factory=dict)  # empty for plain files
    known: tuple[Names, NDArray[np.void]] | None = None  # sorted names, and hashes

    def read(self, name: str) -> bytes:
        try:
            return (
                self.inside[name].read() if name in self.inside else (self.root / name).read_bytes()
            )
        except OSError as error:
            raise InputError(
                f"{self.root / name}: cannot read this file ({error.strerror})"
            ) from None

    def hashes(self, names: Names, group: str) -> NDArray[np.void]:
        if self.inside:
            content = "".join(self.inside[os.fsdecode(name)].sha256 for name in names.tolist())
            return np.frombuffer(bytes.fromhex(content), "V32")
        if self.known:
            known, hashes = self.known
            if np.array_equal(known[near := np.searchsorted(known, names) % len(known)], names):
                return hashes[near]
        return hash_files(self.root, names, group)["sha256"]


def without_ours(root: Path, images: list[str], skipped: SkippedFiles) -> tuple[Tree, list[str]]:
    """Pass over the pictures that archspec drew, wherever they have been put."""
    if not (pngs := [name for name in images if name.endswith(".png")]):
        return Tree(root), images
    found = hash_files(root, names := as_bytes(pngs), "png")
    ours = {pngs[index] for index in found["is_ours"].nonzero()[0]}
    add_skipped(skipped, "written by archspec", sorted(ours))
    tree = Tree(root, known=(names, found["sha256"]))
    return tree, [name for name in images if name not in ours] if ours else images


def unpacked(root: Path, archives: Sequence[str]) -> Tree:
    """Each archive stands in the names like a folder."""
    inside: dict[str, Member] = {}
    with progress("reading archives", len(archives), is_shown=len(archives) > 1) as update:
        for count, archive in enumerate(archives, 1):
            inside |= {f"{archive}/{n}": member for n, member in members(root / archive).items()}
            update(count, "")
    return Tree(root, inside)


def files_in(root: Path, skipped: SkippedFiles) -> list[str]:
    """Relative paths, sorted."""
    found, folders = [], [""]
    while folders:
        real = (root / (prefix := folders.pop())).resolve()
        inner, names = list[str](), list[str]()
        for entry in os.scandir(root / prefix):  # os.walk takes twice as long
            (inner if entry.is_dir() else names).append(entry.name)
        if prefix and _is_our_output(real, {*inner, *names}):
            add_skipped(skipped, "written by archspec", [prefix])
            continue
        inner = [n for n in inner if not is_junk_file(n) and not _leads_up(real / n, real)]
        # Folder by folder, which leaves little for the slower sort of whole paths.
        folders += sorted((f"{prefix}{name}/" for name in inner), reverse=True)
        found += [prefix + name for name in sorted(names) if name[0] != "."]
    found.sort()
    return found


def add_skipped(skipped: SkippedFiles, reason: str, names: Iterable[str]) -> None:
    if listed := list(names):
        skipped.setdefault(reason, []).extend(listed)


def _is_our_output(folder: Path, names: set[str]) -> bool:
    """Samples, a packed set, a run, or the results of studies."""
    if OUR_MARK in names or "pack.json" in names:
        return True
    is_run = "spec.yaml" in names and (".lock" in names or "checkpoints" in names)
    return is_run or (folder.name == "studies" and any(name.startswith(".row-") for name in names))


def _leads_up(path: Path, real: Path) -> bool:
    return path.is_symlink() and real.is_relative_to(path.resolve())
