"""What every reader gives, and the one place that decides what its columns stand for."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from archspec import InputError
from archspec.graph.canonical import digest
from archspec.graph.types import Image
from archspec.spec.diagnostics import listing, unknown
from archspec.spec.recipe import Data
from archspec_runtime.data.classes import encode_labels
from archspec_runtime.data.dataset import (
    Dataset,
    Images,
    Pixels,
    SkippedFiles,
    Split,
    Values,
    spot_checks,
)
from archspec_runtime.data.image_files import Files
from archspec_runtime.data.layout import TRAINING, held_out_word, split_word
from archspec_runtime.data.pairs import likeliest
from archspec_runtime.data.tree import OTHER_SPLIT, add_skipped

FOLDER = "folder"  # the column of the classes that the folders' names give
LABEL_NAMES = ["label", "labels", "fine_label", "cls", "class"]
_MAYBE_LABELS = ["class_name", "class_label", "class_id", "category"]  # where no folder says
_TEXT_NAMES = ("text", "caption", "txt", "prompt", "captions", "description")


@dataclass(frozen=True)
class Cells:
    """A column of plain values, as its file has them."""

    read: Callable[[int], Any]
    whole: Any = None  # all of them, if they are at hand
    names: tuple[str, ...] = ()  # of the classes that its numbers stand for

    @classmethod
    def of(cls, values: Any, names: tuple[str, ...] = ()) -> Cells:
        return cls(values.__getitem__, values, names)

    def rows(self, chosen: Sequence[int]) -> Cells:
        if isinstance(self.whole, np.ndarray):
            return Cells.of(self.whole[list(chosen)], self.names)
        return Cells(lambda index: self.read(chosen[index]), None, self.names)

    def all(self, count: int) -> Any:
        return list(map(self.read, range(count))) if self.whole is None else self.whole


@dataclass(frozen=True)
class Table:
    source: str
    count: int
    columns: dict[str, Images | Cells]
    may_flip: bool = True

    def rows(self, chosen: NDArray[np.int64]) -> Table:
        def part(column: Images | Cells) -> Images | Cells:
            if isinstance(column, Cells | Files):
                return column.rows(chosen.tolist())
            return ConcatImages([column], chosen)

        columns = {name: part(column) for name, column in self.columns.items()}
        return replace(self, count=len(chosen), columns=columns)


@dataclass(frozen=True)
class DataSplits:
    """A source's splits, each read when it is needed."""

    splits: dict[Split, Callable[[], Table | Dataset]]
    skipped: SkippedFiles = field(default_factory=dict)


class ConcatImages(Images):
    """Chosen rows of several columns that follow each other."""

    def __init__(self, parts: Sequence[Images], rows: NDArray[np.int64] | None = None) -> None:
        self.parts, self.starts = parts, np.cumsum([0, *map(len, parts)])
        self.rows = np.arange(self.starts[-1]) if rows is None else rows
        self.needs_decoding = parts[0].needs_decoding

    def __len__(self) -> int:
        return len(self.rows)

    def pixels(self, index: int, shape: Image) -> Pixels:
        part, row = self._place(index)
        return part.pixels(row, shape)

    def size(self, index: int) -> tuple[int, int]:
        part, row = self._place(index)
        return part.size(row)

    def content_hash(self, without: int | None = None) -> str:
        own, row = (None, None) if without is None else self._place(without)
        return digest(
            [part.content_hash(row if part is own else None) for part in self.parts],
            self.rows.tolist(),
        )

    def check(self) -> None:
        for part in self.parts:
            part.check()

    def _place(self, index: int) -> tuple[Images, int]:
        number = int(np.searchsorted(self.starts, self.rows[index], "right")) - 1
        return self.parts[number], int(self.rows[index] - self.starts[number])


def found_in_files(
    names: Sequence[str],
    splits: dict[Split, list[str]],
    read: Callable[[list[str]], Table],
    skipped: SkippedFiles,
) -> DataSplits:
    """Each split is read from its files when it is needed. The other `names` are passed over."""
    add_skipped(skipped, OTHER_SPLIT, sorted(set(names).difference(*splits.values())))
    return DataSplits({split: partial(read, parts) for split, parts in splits.items()}, skipped)


def dataset_from_tables(found: DataSplits, settings: Data, is_strict: bool) -> Dataset:
    """The training split. Unless `is_strict`, a chosen column that is not there is no mistake."""
    splits, first = dict(found.splits), found.splits["train"]()
    if isinstance(first, Table) and (by_cell := _split_by_column(first, settings, found.skipped)):
        splits |= by_cell
        first = by_cell["train"]()

    val = splits.get("val")  # alone, so that the lists behind the training split are freed

    def held_out() -> Dataset | None:
        return _dataset(val(), settings, is_strict=False) if val else None

    training = _dataset(first, settings, is_strict)
    return replace(training, open_held_out=held_out, skipped=found.skipped)


def _split_by_column(
    table: Table, settings: Data, skipped: SkippedFiles
) -> dict[Split, Callable[[], Table]]:
    """A column `split` of words such as train and val. If none says train, the unnamed rows."""
    if not isinstance(column := table.columns.get("split"), Cells):
        return {}
    names = dict(enumerate(column.names))
    cells = [str(names.get(cell) if names else cell) for cell in column.all(table.count)]
    meanings = {cell: split_word(cell) or "" for cell in set(cells)}
    if not any(meanings.values()) and len(meanings) in (2, 3) and settings.image != "all":
        values = listing([f"`{cell}`" for cell in sorted(meanings)])
        hint = "write train, val or test in it, or --set data.image=all to train on every row"
        raise InputError(f"{table.source} has a column `split` of {values}\n  hint: {hint}")
    words = np.array([meanings[cell] for cell in cells])
    rest = replace(table, columns={n: c for n, c in table.columns.items() if n != "split"})
    masks: dict[Split, Any] = {"train": np.isin(words, TRAINING)}
    masks["val"] = words == (held_out_word(set(words.tolist())) or "none")
    if masks["val"].any() and not masks["train"].any():
        masks["train"] = words == ""
    if masks["train"].any():
        left = np.flatnonzero(~masks["train"] & ~masks["val"])
        add_skipped(skipped, OTHER_SPLIT, (f"row {row} ({cells[row]})" for row in left))
    parts = {split: np.flatnonzero(mask) for split, mask in masks.items() if mask.any()}
    return {s: partial(rest.rows, rows) for s, rows in parts.items()} if "train" in parts else {}


def _dataset(table: Table | Dataset, settings: Data, is_strict: bool) -> Dataset:
    if isinstance(table, Dataset):  # a packed set, whose choices were made in packing
        return _as_packed(table, settings, is_strict)
    if not table.count:
        raise InputError(f"{table.source} holds no images")
    image, label = (
        _image(table, settings.image, is_strict),
        _label(table, settings.label, is_strict),
    )
    images, cells = table.columns[image], table.columns.get(label or "")
    assert isinstance(images, Images)
    for column in table.columns.values():
        if isinstance(column, Images):
            column.check()
    labels, names, has_numbers = np.zeros(table.count, np.int64), tuple[str, ...](), False
    if isinstance(cells, Cells):
        labels, names, has_numbers = encode_labels(
            cells.all(table.count), cells.names, table.source
        )
    rest = {n: c for n, c in table.columns.items() if n not in (image, label, FOLDER)}
    text = next((n for n in _TEXT_NAMES if isinstance(rest.get(n), Cells)), None)
    others = {
        "text" if name == text else name: (
            column
            if isinstance(column, Images)
            else _values(f"{table.source}, column `{name}`", column, table.count, name == text)
        )
        for name, column in rest.items()
    }
    return Dataset(
        images=images,
        labels=labels,
        class_names=names,
        others=others,
        origins={"image": image} | ({"label": label} if label and names else {}),
        has_numbers=has_numbers,
        may_flip=table.may_flip,
    )


def _as_packed(data: Dataset, settings: Data, is_strict: bool) -> Dataset:
    if isinstance(other := data.others.get(settings.image or ""), Images):
        others = {n: c for n, c in data.others.items() if c is not other}
        others[data.origins["image"]] = data.images
        origins = data.origins | {"image": str(settings.image)}
        data = replace(data, images=other, others=others, origins=origins)
    for role, chosen in {"image": settings.image, "label": settings.label}.items():
        if is_strict and chosen not in (None, "none", "all", data.origins.get(role)):
            message = f"`{chosen}` is not the {role} of this packed set"
            raise InputError(f"{message}\n  hint: pack it again with that setting")
    if settings.label == "none":
        return replace(data, labels=0 * data.labels, class_names=(), has_numbers=False)
    return data


def _image(table: Table, chosen: str | None, is_strict: bool) -> str:
    names = [name for name, column in table.columns.items() if isinstance(column, Images)]
    if not names:
        raise InputError(f"{table.source} has no column of images: {', '.join(table.columns)}")
    if same := [name for name in (chosen, column_name(chosen or "")) if name in names]:
        return str(same[0])
    if chosen not in (None, "all") and is_strict:
        raise unknown("column of images", chosen, names, table.source).as_input_error()
    if len(names) > 1 and "image" not in names:
        raise _two_readings(table, "image", names)
    return "image" if "image" in names else names[0]


def _label(table: Table, chosen: str | None, is_strict: bool) -> str | None:
    cells = {name: column for name, column in table.columns.items() if isinstance(column, Cells)}
    if chosen == "none" or chosen in cells:
        return None if chosen == "none" else chosen
    if chosen and is_strict:
        raise unknown("column of labels", chosen, [*cells, "none"], table.source).as_input_error()
    usual = [name for name in LABEL_NAMES if name in cells and FOLDER not in cells][:1]
    names = usual or [name for name, column in cells.items() if column.names and name != FOLDER]
    if len(names) > 1:
        raise _two_readings(table, "label", names)
    return next((name for name in (*names, FOLDER, *_MAYBE_LABELS) if name in cells), None)


def _two_readings(table: Table, role: str, names: list[str]) -> InputError:
    message = (
        f"{table.source} has {listing([f'`{n}`' for n in names])}, and each could be the {role}"
    )
    return InputError(f"{message}\n  hint: choose one, as in --set data.{role}={likeliest(names)}")


def _values(title: str, column: Cells, count: int, is_text: bool) -> Values:
    """Numbers are vectors, in which a missing value is NaN. All else is text."""
    rows = range(count) if isinstance(column.whole, list) else spot_checks(count)
    vectors = [_vector(cell) for cell in map(column.read, () if is_text else rows) if _text(cell)]
    shapes = {None if vector is None else vector.shape for vector in vectors}
    if is_text or column.names or len(shapes) != 1 or (shape := shapes.pop()) is None:
        names = dict(enumerate(column.names))
        return Values(
            "text", lambda n: names.get(column.read(n), "") if names else _text(column.read(n))
        )

    def read(index: int) -> NDArray[np.float32]:
        cell = column.read(index)
        vector = _vector(cell) if _text(cell) else np.full(shape, np.nan, np.float32)
        if vector is None or vector.shape != shape:
            raise InputError(f"{title}: row {index} is not {shape} numbers, as the others are")
        return vector

    return Values("vector", read)


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if cell is None or isinstance(cell, str):
        return (cell or "").strip()
    return json.dumps(
        cell.tolist() if hasattr(cell, "tolist") else cell, ensure_ascii=False, default=str
    )


def _vector(cell: Any) -> NDArray[np.float32] | None:
    """A CSV file holds numbers as text. Long whole numbers are names, which float32 would round."""
    try:
        values = np.atleast_1d(json.loads(cell) if isinstance(cell, str) else cell)
    except ValueError:
        return None
    is_exact = values.dtype.kind in "bf" or (
        values.dtype.kind in "iu" and (abs(values) <= 2**24).all()
    )
    return values.astype(np.float32) if is_exact else None


def column_name(text: str) -> str:
    """`File Name` as `file_name`."""
    return re.sub(r"[\s-]+", "_", text.strip().lower())
