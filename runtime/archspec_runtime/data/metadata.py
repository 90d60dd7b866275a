"""Tables of images: `metadata.csv`, `.jsonl` or `.parquet`, and StyleGAN's `dataset.json`."""

import csv
import json
import posixpath
import re
import unicodedata
from collections.abc import Collection, Iterator
from io import BytesIO, StringIO
from typing import Any

lazy import pyarrow.parquet

from archspec import InputError
from archspec_runtime.data.layout import is_archive
from archspec_runtime.data.table import column_name
from archspec_runtime.data.tree import Tree

Row = dict[str, Any]
Rows = Iterator[tuple[str, Row]]  # each with its place in the file, for messages

_FILE_KEYS = ("file_name", "filename", "file", "file_path", "image_path", "path", "image")
IGNORING = "--set data.image=all reads the images alone"
IMAGE_KEY = "_file_name"  # ends the key of each column of images


def is_metadata(name: str) -> bool:
    return posixpath.basename(name).lower() in READERS


def read_metadata(tree: Tree, name: str, images: Collection[str]) -> list[Row] | None:
    """Its rows, if it has any. Keys that end in `_file_name` hold names in the tree."""
    path, folder = tree.root / name, posixpath.dirname(name)
    try:
        rows = list(_rows(tree.read(name), name.lower()))
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: byte {error.start} is not UTF-8\n  hint: save it as UTF-8"
        ) from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}: {error}\n  hint: {IGNORING}") from None
    if not rows and not name.lower().endswith(".json"):
        raise InputError(f"{path} lists no image\n  hint: fill it, or remove it")
    beside = {name.removeprefix(f"{folder}/").partition("/")[0] for name in tree.inside}
    folders = [
        folder,
        *(posixpath.join(folder, name) for name in sorted(filter(is_archive, beside))),
    ]
    for place, row in rows:
        for key in [key for key in row if key.endswith(IMAGE_KEY)]:
            row[key] = _file(row[key], folders, images)
            if row[key] not in images:
                hint = f"{_file_hint(row[key], images)}; {IGNORING}"
                raise InputError(f"{path}, {place}: there is no image `{row[key]}`\n  hint: {hint}")
    return [row for _, row in rows] or None


def _file(written: Any, folders: list[str], images: Collection[str]) -> str:
    """A metadata file may also name what is in the archives beside it."""
    text = str(written or "").strip().replace("\\", "/")
    spellings = text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)
    names = (posixpath.normpath(posixpath.join(f, name)) for f in folders for name in spellings)
    return next((name for name in names if name in images), posixpath.join(folders[0], text))


def _file_hint(missing: str, images: Collection[str]) -> str:
    def stem(name: str) -> str:
        return posixpath.splitext(name)[0].lower()

    if meant := sorted(name for name in images if stem(name) in (stem(missing), missing.lower())):
        return f"write `{meant[0]}`, if you meant that"
    return "give each image's path from this file's folder"


def _rows(content: bytes, name: str) -> Rows:
    rows = READERS[posixpath.basename(name)](content)
    renamed: dict[tuple[str, ...], list[str]] = {}
    for place, row in rows:
        if (keys := tuple(row)) not in renamed:
            renamed[keys] = _keys(keys)
            if not any(key.endswith(IMAGE_KEY) for key in renamed[keys]):
                raise ValueError(f"{place} has no `file_name`, only {', '.join(keys)}")
            if len(set(renamed[keys])) < len(keys):
                raise ValueError(f"{place} has two columns of one name: {', '.join(keys)}")
        yield place, dict(zip(renamed[keys], row.values(), strict=True))


def _keys(written: Collection[str]) -> list[str]:
    keys = list(map(column_name, written))
    has_others = any(key.endswith(IMAGE_KEY) for key in keys)
    main = next((key for key in _FILE_KEYS[: 1 if has_others else None] if key in keys), None)
    return [f"image{IMAGE_KEY}" if key == main else key for key in keys]


def _parquet(content: bytes) -> Rows:
    for number, row in enumerate(pyarrow.parquet.read_table(BytesIO(content)).to_pylist()):
        yield f"row {number}", row


def _csv(content: bytes) -> Rows:
    """The heading is the first row that names the files' column, and shows the delimiter."""
    lines = list(StringIO(content.decode("utf-8-sig"), newline=""))
    headings = (
        (number, delimiter, cells)
        for number, line in enumerate(lines[:20])
        for delimiter in ",;\t|"
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if any(re.fullmatch(rf"\w+{IMAGE_KEY}", key) for key in _keys(cells))
    )
    if not (first := next(headings, None)):
        top = f"`{lines[0].strip()[:80]}`" if lines else "empty"
        message = f"no heading names a column `file_name`: the first line is {top}"
        raise ValueError(f"{message}. Give that name to the column with the images' paths")
    start, delimiter, heading = first
    if len(named := [name for name in heading if name.strip()]) > len(set(named)):
        raise ValueError(f"line {start + 1} has two columns of one name")
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = f"line {start + 1 + reader.line_num}"
            if any(cell.strip() for cell in cells[len(heading) :]):
                raise ValueError(
                    f"{place} has more cells than the heading; quote text with a `{delimiter}`"
                )
            if delimiter == ";":  # where a spreadsheet writes these, its decimals have a comma
                cells = [c.replace(",", ".") if re.fullmatch(r"-?\d+,\d+", c) else c for c in cells]
            if any(cell.strip() for cell in cells) and cells != heading:
                yield (
                    place,
                    {key: cell for key, cell in zip(heading, cells, strict=False) if key.strip()},
                )
    except csv.Error as error:
        raise ValueError(f"line {start + 1 + reader.line_num}: {error}") from None


def _json_lines(content: bytes) -> Rows:
    """Objects one after another, however they are spread over lines; or one list of them."""
    text = content.decode("utf-8-sig")
    decoder, gap, at, line = json.JSONDecoder(), re.compile(r"[\s\ufeff\x1a]*"), 0, 1
    while (found := gap.match(text, at)) and found.end() < len(text):
        value, end = decoder.raw_decode(text, found.end())
        place = f"line {line + found[0].count('\n')}"
        for row in value if isinstance(value, list) else [value]:
            if not isinstance(row, dict):
                raise ValueError(f"{place} is not an object")
            yield place, row
        at, line = end, line + text.count("\n", at, end)


def _stylegan(content: bytes) -> Rows:
    file = json.loads(content.decode("utf-8-sig"))
    labels = file.get("labels") if isinstance(file, dict) else None
    is_its = isinstance(labels, list) and any(isinstance(entry, list) for entry in labels)
    for number, entry in enumerate(labels if labels and is_its else []):
        if not isinstance(entry, list) or len(entry) != 2:
            raise ValueError(f"label {number} is not a file's name with its label")
        yield (
            f"label {number}",
            {"file_name": entry[0], "vector" if isinstance(entry[1], list) else "label": entry[1]},
        )


READERS = {
    "metadata.csv": _csv,
    "metadata.tsv": _csv,
    "metadata.jsonl": _json_lines,
    "metadata.parquet": _parquet,
    "dataset.json": _stylegan,
}
