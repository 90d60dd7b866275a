"""From a tree of image files to its splits and columns."""

import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from archspec import InputError
from archspec.spec.recipe import Data
from archspec_runtime.data.classes import as_text, in_order
from archspec_runtime.data.dataset import Images, SkippedFiles, Split, spot_checks
from archspec_runtime.data.image_files import Files
from archspec_runtime.data.layout import Folder, classes_of, folders_by_split
from archspec_runtime.data.metadata import IMAGE_KEY, Row, is_metadata, read_metadata
from archspec_runtime.data.pairs import Pairs, paired
from archspec_runtime.data.pictures import read_heic
from archspec_runtime.data.sidecars import images_by_field, sidecar_columns
from archspec_runtime.data.table import FOLDER, LABEL_NAMES, Cells, DataSplits, Table
from archspec_runtime.data.tree import OTHER_SPLIT, Tree, add_skipped

Columns = dict[str, list[str]]  # of files' names

_SHEETS = (".csv", ".tsv", ".jsonl", ".xlsx", ".xls", ".ods")


def from_tree(
    tree: Tree, images: list[str], others: list[str], settings: Data, skipped: SkippedFiles
) -> DataSplits:
    if heic := [name for name in images if name[-4] in "hH"]:  # no other image's extension has it
        read_heic(str(tree.root / heic[0]))
    splits, unread, parent_folders = {}, set(others), _parent_folders(images)
    others = [] if settings.image == "all" else others
    pairs, rows = Pairs(), _metadata(tree, images, others, unread)
    counts = Counter(parent_folders)
    if not rows and (pairs := paired(images, set(counts), settings, tree.root)).depth is not None:
        images, parent_folders = pairs.images, _parent_folders(pairs.images)
        counts = Counter(parent_folders)
        add_skipped(skipped, "in another column, and not one for each image", pairs.unpaired)
    for split, folders in folders_by_split({pairs.plain(h): n for h, n in counts.items()}).items():
        own = {home: folders[pairs.plain(home)] for home in counts if pairs.plain(home) in folders}
        is_own = list(map(own.__contains__, parent_folders))
        names, own_folders = list(compress(images, is_own)), list(compress(parent_folders, is_own))
        splits[split] = _Split(tree, split, names, own_folders, own, pairs, settings, skipped)
    taken = {*split.folders for split in splits.values()}
    if len(taken) < len(counts):
        left = (
            name for name, home in zip(images, parent_folders, strict=True) if home not in taken
        )
        add_skipped(skipped, OTHER_SPLIT, left)
    tables: dict[Split, Callable[[], Any]] = {}
    for split, part in splits.items():
        tables[split] = partial(part.table, *part.columns(rows, others, unread))
    sheets = {name for name in unread if name.lower().endswith(_SHEETS) and not rows}
    if settings.image != "all":
        add_skipped(
            skipped, "a table must be saved as metadata.csv or metadata.jsonl", sorted(sheets)
        )
        unread -= sheets
    add_skipped(skipped, "not an image of a known kind, nor named like one", sorted(unread))
    return DataSplits(tables, skipped)


def _metadata(
    tree: Tree, images: list[str], others: list[str], unread: set[str]
) -> dict[str, list[Row]]:
    """The rows of the metadata files, by the folder that each describes."""
    files = list(filter(is_metadata, others))
    known, found = set(images) if files else set(), {}
    for name in files:
        rows = read_metadata(tree, name, known)
        if rows is None and not re.search(rb'"labels":\s*null', tree.read(name)):
            continue  # a dataset.json of another kind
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
    parent_folders: list[str]  # the folder of each
    folders: dict[str, Folder]  # with what is left of each to tell the class
    pairs: Pairs
    settings: Data
    skipped: SkippedFiles

    def columns(
        self, metadata: dict[str, list[Row]], others: list[str], unread: set[str]
    ) -> tuple[Columns, dict[str, Cells]]:
        rows = [row for rows in metadata.values() for row in rows if self._has(_first_file(row))]
        cells: dict[str, Cells] = {}
        if rows:
            covered = tuple(f"{folder}/" if folder else "" for folder in metadata)
            listed = {name for row in rows for key, name in row.items() if key.endswith(IMAGE_KEY)}
            unlisted = [name for name in self.images if name not in listed]
            add_skipped(
                self.skipped,
                "not in the metadata",
                (n for n in unlisted if n.startswith(covered)),
            )
            rows += [
                {f"image{IMAGE_KEY}": name} for name in unlisted if not name.startswith(covered)
            ]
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
        elif self.pairs.depth is not None:
            files = {t: [column[n] for n in self.images] for t, column in self.pairs.others.items()}
            files = {self.pairs.title: self.images, **files}
        elif self.settings.image == "all":
            files = {"image": self.images}
        else:
            files = images_by_field(self.images)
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
        usual = [cells[name] for name in LABEL_NAMES if name in cells and not label]
        has_labels = any(
            c.read(row) not in (None, "") for c in usual for row in spot_checks(len(names))
        )
        is_apart = len({name.rpartition("/")[0] for name, *_ in files.values() if name}) > 1
        if (
            label in (*cells, "none")
            or has_labels
            or (is_apart and self.pairs.depth is None and label != FOLDER)
        ):
            return table
        return self._with_classes(table, files, cells)

    def _with_classes(self, table: Table, files: Columns, cells: dict[str, Cells]) -> Table:
        parent_folders = (
            self.parent_folders
            if _some_file(files) == self.images
            else _parent_folders(_some_file(files))
        )
        is_asked = self.settings.label == FOLDER
        folders = {home: self.folders[home] for home in set(parent_folders)}
        by_home = classes_of(folders, False if is_asked else bool(cells) or None)
        names = in_order(set(by_home.values()) - {""})
        are_shards = all(len(name) == 5 and name.isdecimal() for name in names)  # img2dataset's
        is_ffhq = are_shards and all(name.endswith("000") for name in names) and len(names) > 1
        if (
            not names
            or (is_ffhq and not is_asked)
            or (cells and (are_shards or len(names) == 1) and not is_asked)
        ):
            return table
        numbers = {name: number for number, name in enumerate(names)}
        of_home = {home: numbers.get(name, -1) for home, name in by_home.items()}
        labels = np.fromiter(
            map(of_home.__getitem__, parent_folders), np.int64, len(parent_folders)
        )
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
            add_skipped(self.skipped, "in no class's folder", left)
            fewer = {title: [column[row] for row in kept] for title, column in files.items()}
            return self.table(fewer, {n: c.rows(kept) for n, c in cells.items()})
        classes = Cells.of(labels, tuple(map(as_text, names)))
        return Table(table.source, table.count, table.columns | {FOLDER: classes})

    def _has(self, name: str) -> bool:
        return name.rpartition("/")[0] in self.folders


def _parent_folders(names: list[str]) -> list[str]:
    """Each file's folder, with one string for all the files of a folder."""
    return [sys.intern(name.rpartition("/")[0]) for name in names]


def _first_file(row: Row) -> str:
    return str(next(name for key, name in row.items() if key.endswith(IMAGE_KEY)))


def _some_file(files: Columns) -> list[str]:
    """One of each row's."""
    first, *rest = files.values()
    return [next(filter(None, row)) for row in zip(first, *rest, strict=True)] if rest else first
