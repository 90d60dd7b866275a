"""From a tree of image files to its splits and columns."""

import posixpath
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from archspec import InputError
from archspec.spec.recipe import Data
from archspec_runtime.data.classes import as_text, in_order
from archspec_runtime.data.dataset import Images, PassedOver, Split
from archspec_runtime.data.encoded import Files
from archspec_runtime.data.layout import Folder, classes_of, folders_by_split
from archspec_runtime.data.metadata import IMAGE_KEY, Row, described, is_metadata
from archspec_runtime.data.pictures import read_heic
from archspec_runtime.data.samples import images_by_field, sidecar_columns
from archspec_runtime.data.table import FOLDER, LABEL_NAMES, Cells, Found, Table
from archspec_runtime.data.tree import Tree, note

# Folders of these names, with the same files in each, are columns and not classes.
_ROLES = {
    "gt",
    "hr",
    "label",
    "labels",
    "mask",
    "masks",
    "target",
    "targets",
    "conditioning_images",
}

Columns = dict[str, list[str]]  # of files' names


def from_tree(
    tree: Tree, images: list[str], others: list[str], settings: Data, passed_over: PassedOver
) -> Found:
    if heic := [name for name in images if name[-4] in "hH"]:  # no other image's extension has it
        read_heic(str(tree.root / heic[0]))
    homes = _homes(images)
    counts = {tuple(home.split("/")) if home else (): n for home, n in Counter(homes).items()}
    splits, unread = {}, set(others)
    rows = _metadata(tree, images, others, unread)
    for split, folders in folders_by_split(counts).items():
        own = {"/".join(folder): rest for folder, rest in folders.items()}
        names = (
            images
            if len(own) == len(counts)
            else [n for n, home in zip(images, homes, strict=True) if home in own]
        )
        splits[split] = _Split(tree, split, names, own, settings, passed_over)
    taken = {*split.folders for split in splits.values()}
    if len(taken) < len(counts):
        left = (name for name, home in zip(images, homes, strict=True) if home not in taken)
        note(passed_over, "in neither the training nor the validation split", left)
    tables: dict[Split, Callable[[], Any]] = {}
    for split, part in splits.items():
        tables[split] = partial(part.table, *part.columns(rows, others, unread))
    note(passed_over, "not an image of a known kind, nor named like one", sorted(unread))
    return Found(tables, passed_over)


def _metadata(
    tree: Tree, images: list[str], others: list[str], unread: set[str]
) -> dict[str, list[Row]]:
    """The rows of the metadata files, by the folder that each describes."""
    files = list(filter(is_metadata, others))
    known, found = set(images) if files else set(), {}
    for name in files:
        rows = described(tree, name, known)
        if rows is None and b'"labels"' not in tree.read(name):  # a dataset.json of another kind
            continue
        if (folder := name.rpartition("/")[0]) in found:
            raise InputError(
                f"{tree.root / name} has another metadata file beside it\n  hint: keep one"
            )
        unread.discard(name)
        inside = (n for n in images if n.startswith(f"{folder}/" if folder else ""))
        found[folder] = (
            [{f"image{IMAGE_KEY}": n, "label": -1} for n in inside] if rows is None else rows
        )
    return found


@dataclass
class _Split:
    tree: Tree
    name: str
    images: list[str]
    folders: dict[str, Folder]  # with what is left of each to tell the class
    settings: Data
    passed_over: PassedOver

    def columns(
        self, metadata: dict[str, list[Row]], others: list[str], unread: set[str]
    ) -> tuple[Columns, dict[str, Cells]]:
        rows = [row for rows in metadata.values() for row in rows if self._has(_first_file(row))]
        cells: dict[str, Cells] = {}
        if rows:
            rows.sort(key=_first_file)
            keys = list({**row for row in rows})
            files = {
                k.removesuffix(IMAGE_KEY): [row.get(k, "") for row in rows]
                for k in keys
                if k.endswith(IMAGE_KEY)
            }
            cells = {
                k: Cells.of([row.get(k) for row in rows]) for k in keys if not k.endswith(IMAGE_KEY)
            }
            listed = {*names for names in files.values()}
            note(
                self.passed_over, "not in the metadata", (n for n in self.images if n not in listed)
            )
        elif self.settings.image == "all":
            files = {"image": self.images}
        else:
            files = self._paired_folders() or images_by_field(self.images)
        beside, used = sidecar_columns(self.tree, _some_file(files), others)
        unread -= used
        return files, beside | cells

    def table(self, files: Columns, cells: dict[str, Cells]) -> Table:
        names, label = _some_file(files), self.settings.label
        columns: dict[str, Images | Cells] = {
            title: Files(self.tree, column, f"{self.name} {title}", self.settings.white)
            for title, column in files.items()
        }
        table = Table(str(self.tree.root), len(names), {**cells, **columns})
        is_labelled = label in (*cells, "none") or (not label and cells.keys() & LABEL_NAMES)
        is_apart = len({names[0].rpartition("/")[0] for names in files.values() if names[0]}) > 1
        if is_labelled or (is_apart and label != FOLDER):
            return table
        return self._with_classes(table, files, cells)

    def _with_classes(self, table: Table, files: Columns, cells: dict[str, Cells]) -> Table:
        homes = _homes(_some_file(files))
        is_asked = self.settings.label == FOLDER
        folders = {home: self.folders[home] for home in set(homes)}
        by_home = classes_of(folders, False if is_asked else bool(cells) or None)
        names = in_order(set(by_home.values()) - {""})
        are_shards = all(len(name) == 5 and name.isdecimal() for name in names)  # img2dataset's
        if not names or (cells and (are_shards or len(names) == 1) and not is_asked):
            return table
        numbers = {name: number for number, name in enumerate(names)}
        of_home = {home: numbers.get(name, -1) for home, name in by_home.items()}
        labels = np.fromiter(map(of_home.__getitem__, homes), np.int64, len(homes))
        if loose := int((labels < 0).sum()):
            if (nested := len(labels) - loose) <= loose * len(names) or len(names) < 2:
                message = f"{table.source} has {loose} images of its own and {nested} in subfolders"
                hint = (
                    "put every image in a class's subfolder, or --set data.label=none to take all"
                )
                raise InputError(f"{message}\n  hint: {hint}")
            kept = np.flatnonzero(labels >= 0).tolist()
            left = (
                name for name, label in zip(_some_file(files), labels, strict=True) if label < 0
            )
            note(self.passed_over, "in no class's folder", left)
            fewer = {title: [column[row] for row in kept] for title, column in files.items()}
            return self.table(fewer, {n: c.rows(kept) for n, c in cells.items()})
        classes = Cells.of(labels, tuple(map(as_text, names)))
        return Table(table.source, table.count, table.columns | {FOLDER: classes})

    def _has(self, name: str) -> bool:
        return name.rpartition("/")[0] in self.folders

    def _paired_folders(self) -> Columns:
        """`images/7.jpg` with `masks/7.png`."""
        titles = {home: home.rpartition("/")[2] for home in self.folders}
        words = {title.lower() for title in titles.values()}
        is_meant = words & _ROLES or self.settings.image in titles.values()
        if not is_meant or not 1 < len(words) == len(titles) or self.settings.label == FOLDER:
            return {}
        found: dict[str, dict[str, str]] = {title: {} for title in titles.values()}
        for name in self.images:
            home, _, own = name.rpartition("/")
            found[titles[home]][posixpath.splitext(own)[0]] = name
        keys = sorted({*column for column in found.values()})
        if 2 * len(set.intersection(*map(set, found.values()))) <= len(keys):
            return {}
        return {
            "image" if title == "images" else title: [column.get(key, "") for key in keys]
            for title, column in found.items()
        }


def _homes(names: list[str]) -> list[str]:
    """Each file's folder, with one string for all the files of a folder."""
    return [sys.intern(name.rpartition("/")[0]) for name in names]


def _first_file(row: Row) -> str:
    return str(next(name for key, name in row.items() if key.endswith(IMAGE_KEY)))


def _some_file(files: Columns) -> list[str]:
    """One of each row's."""
    first, *rest = files.values()
    return [next(filter(None, row)) for row in zip(first, *rest, strict=True)] if rest else first
