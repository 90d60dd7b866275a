"""A packed set: images at a model's size in `SPLIT-images.npy`, their labels, and `pack.json`."""

from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from pydantic import BaseModel, ValidationError

from archspec import InputError
from archspec.files import atomic, refuse_newer, synced
from archspec.graph.types import Image
from archspec.launch import cores
from archspec_runtime.data.arrays import Arrays, load_array
from archspec_runtime.data.dataset import Dataset, Labels, Pixels, Record, Source, Split, numbered
from archspec_runtime.progress import progress, say

FORMAT = 1
MANIFEST = "pack.json"
_CHUNK = 64  # images for each task

Done = tuple[Pixels | InputError, Any]


class Manifest(BaseModel):
    format: int = FORMAT
    class_names: dict[Split, tuple[str, ...]]
    may_flip: bool


def packed(folder: Path, split: Split) -> Arrays | None:
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except ValidationError:
        raise InputError(f"{folder / MANIFEST} is damaged\n  hint: pack the data again") from None
    refuse_newer(folder, manifest.format, FORMAT)
    if (names := manifest.class_names.get(split)) is None:
        return None
    labels = load_array(folder / f"{split}-labels.npy") if names else None
    images = load_array(folder / f"{split}-images.npy")
    return Arrays.of(images, labels, folder, names, flip=manifest.may_flip)


def pack(splits: Mapping[Split, Source], out: Path, shape: Image, skip_unreadable: bool) -> None:
    """`out` appears only once it is whole."""
    class_names: dict[Split, tuple[str, ...]] = {}
    with atomic(out) as folder:
        folder.mkdir()
        for split, source in splits.items():
            with synced(folder / f"{split}-images.npy") as stream:
                found = _write_images(source, stream, shape, split, skip_unreadable)
            known = source.class_names or class_names.get("train", ())
            labels, class_names[split] = _numbered(found, known, f"the {split} split")
            with synced(folder / f"{split}-labels.npy") as stream:
                np.save(stream, labels)
            say(f"{split}: {len(labels):,} images, {len(class_names[split]) or 'no'} classes")
        manifest = Manifest(class_names=class_names, may_flip=splits["train"].may_flip)
        with synced(folder / MANIFEST) as stream:
            stream.write(manifest.model_dump_json(indent=1).encode())


def write_npy_header(stream: IO[bytes], count: int, shape: tuple[int, ...]) -> None:
    """numpy leaves room for the count to grow, so this can be written again over itself."""
    header = {"descr": "|u1", "fortran_order": False, "shape": (count, *shape)}
    np.lib.format.write_array_header_1_0(stream, header)


def _write_images(
    source: Source, stream: IO[bytes], shape: Image, split: Split, skip_unreadable: bool
) -> list[Any]:
    """Gives the label of each image that was written."""
    labels: list[Any] = []
    size = shape.height, shape.width, shape.channels
    write_npy_header(stream, 0, size)
    with progress(
        f"packing {split}", len(source) if isinstance(source, Dataset) else None
    ) as update:
        for pixels, label in _decoded(source.records(), shape):
            if not isinstance(pixels, InputError):
                stream.write(np.ascontiguousarray(pixels).data)
                labels.append(label)
                if len(labels) % _CHUNK == 0:
                    update(len(labels), "")
            elif skip_unreadable:
                say(f"Leaving out {pixels}")
            else:
                raise InputError(f"{pixels}\n  hint: --skip-unreadable leaves such images out")
        update(len(labels), "")
    if not labels:
        raise InputError(f"the {split} split holds no images")
    stream.seek(0)
    write_npy_header(stream, len(labels), size)
    return labels


def _decoded(records: Iterator[Record], shape: Image) -> Iterator[Done]:
    """In order, on every core. Pillow works without the GIL, so threads will do."""

    def attempt(record: Record) -> Done:
        try:
            return record[0](shape), record[1]
        except InputError as error:
            return error, None

    pending: deque[Future[list[Done]]] = deque()
    with ThreadPoolExecutor(cores()) as pool:
        while chunk := list(islice(records, _CHUNK)):
            pending.append(pool.submit(list, map(attempt, chunk)))
            if len(pending) > 2 * cores():
                yield from pending.popleft().result()
        for task in pending:
            yield from task.result()


def _numbered(
    found: list[Any], names: tuple[str, ...], source: str
) -> tuple[Labels, tuple[str, ...]]:
    if 0 < (missing := found.count(None)) < len(found):
        raise InputError(f"{missing:,} of the {len(found):,} images in {source} have no label")
    if not all(isinstance(label, int | float | str | None) for label in found):
        raise InputError(f"{source}: each image's label must be one number or one name")
    return numbered(None if missing else np.array(found), len(found), names, source)
