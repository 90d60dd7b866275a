"""A packed set: images at a model's size in `SPLIT-images.npy`, their labels, and `pack.json`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from pydantic import BaseModel, ValidationError

from archspec import InputError
from archspec.files import atomic, refuse_newer, sole_writer, synced
from archspec.graph.types import Image
from archspec_runtime.data.arrays import Arrays, filled, load_array
from archspec_runtime.data.dataset import Dataset, Labels, Pixels, Record, Source, Split, numbered
from archspec_runtime.data.hashes import file_checksum
from archspec_runtime.data.threads import threaded
from archspec_runtime.progress import progress, say

FORMAT = 1
MANIFEST = "pack.json"


class Manifest(BaseModel):
    format: int = FORMAT
    class_names: dict[Split, tuple[str, ...]]
    may_flip: bool
    checksums: dict[str, str] = {}  # of each array's file; release 0.1.0 wrote none


def packed(folder: Path, split: Split) -> Arrays | None:
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except ValidationError:
        raise InputError(f"{folder / MANIFEST} is damaged\n  hint: pack the data again") from None
    refuse_newer(folder, manifest.format, FORMAT)
    if (names := manifest.class_names.get(split)) is None:
        return None
    images, labels = (folder / f"{split}-{kind}.npy" for kind in ("images", "labels"))
    for path in (images, labels) if manifest.checksums else ():
        if file_checksum(path) != manifest.checksums.get(path.name):
            message = f"{path} is damaged: it is not the file that was packed"
            raise InputError(f"{message}\n  hint: copy it again, or pack the data again")
    arrays = load_array(images), load_array(labels) if names else None
    data = Arrays.of(*arrays, folder, names, flip=manifest.may_flip)
    return data if manifest.checksums else filled(data, images)


def pack(splits: Mapping[Split, Source], out: Path, shape: Image, skip_unreadable: bool) -> None:
    """`out` appears only once it is whole."""
    class_names: dict[Split, tuple[str, ...]] = {}
    with sole_writer(out), atomic(out) as folder:
        folder.mkdir()
        for split, source in splits.items():
            with synced(folder / f"{split}-images.npy") as stream:
                found = _write_images(source, stream, shape, split, skip_unreadable)
            known = source.class_names or class_names.get("train", ())
            labels, class_names[split] = _numbered(found, known, f"the {split} split")
            with synced(folder / f"{split}-labels.npy") as stream:
                np.save(stream, labels)
            say(f"{split}: {len(labels):,} images, {len(class_names[split]) or 'no'} classes")
        checksums = {path.name: file_checksum(path) for path in sorted(folder.iterdir())}
        may_flip = splits["train"].may_flip
        manifest = Manifest(class_names=class_names, may_flip=may_flip, checksums=checksums)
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
        for pixels, label in threaded(partial(_attempt, shape), source.records()):
            if not isinstance(pixels, InputError):
                stream.write(np.ascontiguousarray(pixels).data)
                labels.append(label)
                if len(labels) % 64 == 0:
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


def _attempt(shape: Image, record: Record) -> tuple[Pixels | InputError, Any]:
    try:
        return record[0](shape), record[1]
    except InputError as error:
        return error, None


def _numbered(
    found: list[Any], names: tuple[str, ...], source: str
) -> tuple[Labels, tuple[str, ...]]:
    if 0 < (missing := found.count(None)) < len(found):
        raise InputError(f"{missing:,} of the {len(found):,} images in {source} have no label")
    if not all(isinstance(label, int | float | str | None) for label in found):
        raise InputError(f"{source}: each image's label must be one number or one name")
    return numbered(None if missing else np.array(found), len(found), names, source)
