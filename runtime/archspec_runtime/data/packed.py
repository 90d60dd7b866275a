"""A packed set: `SPLIT-images.npy` at a model's size, the other columns, and `pack.json`."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from archspec import InputError
from archspec.files import atomic, refuse_newer, sole_writer, synced
from archspec.graph.types import Image
from archspec_runtime.data.array_files import load_array, write_npy_header
from archspec_runtime.data.arrays import Arrays, check_filled
from archspec_runtime.data.classes import as_text
from archspec_runtime.data.dataset import Dataset, Images, Split, Values
from archspec_runtime.data.hashes import file_hash
from archspec_runtime.data.table import DataSplits
from archspec_runtime.data.threads import threaded
from archspec_runtime.system.progress import progress, say

FORMAT = 1
MANIFEST = "pack.json"


class Column(BaseModel):
    name: str
    kind: Literal["image", "text", "vector"]
    file: str = Field(pattern=r"^[\w-]+\.\w+$")


class Manifest(BaseModel):
    format: int = FORMAT
    class_names: dict[Split, tuple[str, ...]]
    may_flip: bool
    # Release 0.1.0 wrote none of these.
    has_numbers: bool = False
    origins: dict[str, str] = {"image": "image", "label": "label"}
    columns: dict[Split, list[Column]] = {}
    checksums: dict[str, str] = {}  # the SHA-256 of each file


def from_packed(folder: Path) -> DataSplits:
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except ValidationError:
        raise InputError(f"{folder / MANIFEST} is damaged\n  hint: pack the data again") from None
    refuse_newer(folder, manifest.format, FORMAT)
    return DataSplits(
        {split: partial(_read, folder, manifest, split) for split in manifest.class_names}
    )


def _read(folder: Path, manifest: Manifest, split: Split) -> Dataset:
    def whole(name: str) -> Path:
        if manifest.checksums and file_hash(folder / name) != manifest.checksums.get(name):
            message = f"{folder / name} is damaged: it is not the file that was packed"
            raise InputError(f"{message}\n  hint: copy it again, or pack the data again")
        return folder / name

    def array(name: str) -> Any:
        found = load_array(whole(name))
        return found if manifest.checksums else check_filled(found, folder / name)

    def column(kind: Any, name: str) -> Images | Values:
        if kind == "image":
            return Arrays(array(name), folder)
        load = cache(
            lambda: array(name) if kind == "vector" else json.loads(whole(name).read_bytes())
        )
        return Values(kind, lambda index: load()[index])

    images, names = Arrays(array(f"{split}-images.npy"), folder), manifest.class_names[split]
    labels = np.array(array(f"{split}-labels.npy"))
    if labels.shape != (len(images),):
        raise InputError(f"{folder} has {len(images)} images, but labels of shape {labels.shape}")
    return Dataset(
        images=images,
        labels=labels,
        class_names=names,
        others={c.name: column(c.kind, c.file) for c in manifest.columns.get(split, [])},
        origins=manifest.origins,
        has_numbers=manifest.has_numbers and bool(names) and all(map(str.isdecimal, names)),
        may_flip=manifest.may_flip,
    )


def pack(data: Dataset, out: Path, shape: Image, skip_unreadable: bool) -> None:
    """`out` appears only once it is whole."""
    splits = data.splits
    manifest = Manifest(
        class_names={split: part.class_names for split, part in splits.items()},
        may_flip=data.may_flip,
        has_numbers=data.has_numbers,
        origins=data.origins,
    )
    with sole_writer(out), atomic(out) as folder:
        folder.mkdir()
        for split, part in splits.items():
            manifest.columns[split] = _write_split(part, folder, split, shape, skip_unreadable)
        manifest.checksums = {path.name: file_hash(path) for path in sorted(folder.iterdir())}
        with synced(folder / MANIFEST) as stream:
            stream.write(manifest.model_dump_json(indent=1).encode())


def _write_split(
    data: Dataset, folder: Path, split: Split, shape: Image, skip_unreadable: bool
) -> list[Column]:
    """Files are numbered, since a column's name may hold anything."""
    columns = [
        Column.model_validate(
            {
                "name": as_text(name),
                "kind": c.kind,
                "file": f"{split}-column{n}.{'json' if c.kind == 'text' else 'npy'}",
            }
        )
        for n, (name, c) in enumerate(data.others.items(), 1)
    ]
    files = {folder / c.file: other for c, other in zip(columns, data.others.values(), strict=True)}
    images = {path: other for path, other in files.items() if isinstance(other, Images)}
    images = {folder / f"{split}-images.npy": data.images} | images
    rows = _write_images(images, shape, split, skip_unreadable)
    with synced(folder / f"{split}-labels.npy") as stream:
        np.save(stream, data.labels[rows])
    for path, other in files.items():
        if isinstance(other, Values):
            _write_values(other, rows, path)
    return columns


def _write_images(
    columns: dict[Path, Images], shape: Image, split: Split, skip_unreadable: bool
) -> list[int]:
    """Gives the rows that were written."""

    def attempt(row: int) -> Any:
        try:
            return [column.pixels(row, shape) for column in columns.values()]
        except InputError as error:
            return error

    rows, size = [], (shape.height, shape.width, shape.channels)
    count = len(next(iter(columns.values())))
    with ExitStack() as held, progress(f"packing {split}", count) as update:
        streams = [held.enter_context(synced(path)) for path in columns]
        for stream in streams:
            write_npy_header(stream, 0, size)
        for row, found in enumerate(threaded(attempt, range(count))):
            if not isinstance(found, InputError):
                rows.append(row)
                for stream, pixels in zip(streams, found, strict=True):
                    stream.write(np.ascontiguousarray(pixels).data)
            elif skip_unreadable:
                say(f"Leaving out {found}")
            else:
                raise InputError(f"{found}\n  hint: --skip-unreadable leaves such images out")
            if row % 64 == 0 or row == count - 1:
                update(row + 1, "")
        for stream in streams:
            stream.seek(0)
            write_npy_header(stream, len(rows), size)
    if not rows:
        raise InputError(f"no image of the {split} split can be read")
    return rows


def _write_values(column: Values, rows: Sequence[int], path: Path) -> None:
    with synced(path) as stream:
        if column.kind == "text":
            stream.write(json.dumps(list(map(column.read, rows)), indent=0).encode())
            return
        write_npy_header(stream, len(rows), column.read(rows[0]).shape, "<f4")
        for row in rows:
            stream.write(column.read(row).tobytes())
