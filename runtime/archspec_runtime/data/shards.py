"""Formats that are read in order, and so are packed before training: parquet and WebDataset."""

import json
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import groupby
from pathlib import Path
from typing import Any

lazy import pyarrow.parquet

from archspec import InputError
from archspec_runtime.data.dataset import Record, Source
from archspec_runtime.data.pictures import EXTENSIONS, decoded

SUFFIXES = (".parquet", ".tar", ".tar.gz", ".tgz")
_LABEL_COLUMNS = ("label", "labels", "fine_label", "cls", "class")


@dataclass(kw_only=True)
class Shards(Source):
    files: list[Path]

    def records(self) -> Iterator[Record]:
        for path in self.files:
            try:
                yield from (_parquet_records if _is_parquet(path) else _tar_records)(path)
            except (tarfile.TarError, EOFError, ValueError, OSError) as error:
                raise InputError(f"{path}: cannot read this shard ({error})") from None


def shards(files: list[Path]) -> Shards:
    try:
        names = _parquet_layout(files[0])[2] if _is_parquet(files[0]) else ()
    except ValueError as error:
        raise InputError(f"{files[0]}: cannot read this shard ({error})") from None
    return Shards(files=files, class_names=names)


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _record(content: bytes, name: str, label: int | str | None) -> Record:
    return partial(decoded, BytesIO(content), name), label


def _parquet_layout(path: Path) -> tuple[str, str | None, tuple[str, ...]]:
    """The image column, the label column, and the names that Hugging Face's metadata gives."""
    schema = pyarrow.parquet.read_schema(path)
    images = [field.name for field in schema if "binary" in str(field.type)]
    if not images:
        raise ValueError(f"none of its columns holds encoded images: {', '.join(schema.names)}")
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    classes = [
        name for name, kind in features.items() if isinstance(kind, dict) and "names" in kind
    ]
    label = next((name for name in (*_LABEL_COLUMNS, *classes) if name in schema.names), None)
    names = tuple(map(str, features[label]["names"])) if label in classes else ()
    return "image" if "image" in images else images[0], label, names


def _parquet_records(path: Path) -> Iterator[Record]:
    image, label, _ = _parquet_layout(path)
    with pyarrow.parquet.ParquetFile(path) as file:
        batches = file.iter_batches(256, columns=[image, label] if label else [image])
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            content = row[image].get("bytes") if isinstance(row[image], dict) else row[image]
            yield _record(content or b"", f"{path}, row {number}", row.get(label))


def _tar_records(path: Path) -> Iterator[Record]:
    """A sample is the neighbouring files whose names agree up to the first dot."""
    with tarfile.open(path, "r|*") as archive:
        files = (m for m in archive if m.isfile() and not Path(m.name).name.startswith("."))
        for key, members in groupby(files, lambda m: Path(m.name).with_name(_stem(m.name))):
            parts = {Path(m.name).suffix.lower(): _content(archive, m) for m in members}
            for suffix in [suffix for suffix in parts if suffix in EXTENSIONS][:1]:
                yield _record(parts[suffix], f"{path}, {key}{suffix}", _tar_label(parts))
        _check_end(archive)


def _check_end(archive: tarfile.TarFile) -> None:
    """tarfile takes any bad header for the end, and so also the zeros of a half-copied file.

    The real end is two blocks of zeros, and then only as many as fill a record.
    """
    zeros, is_blank = tarfile.BLOCKSIZE, True  # tarfile has read one block
    while is_blank and (rest := archive.fileobj.read(2**20)):
        zeros, is_blank = zeros + len(rest), not rest.strip(b"\0")
    size = archive.offset + zeros
    record = max(tarfile.RECORDSIZE, min(size & -size, 2**20))  # larger ones are powers of two
    if not is_blank or not 0 <= zeros - 2 * tarfile.BLOCKSIZE < record:
        raise EOFError(f"it is cut short, half copied or damaged at byte {archive.offset:,}")


def _stem(name: str) -> str:
    return Path(name).name.partition(".")[0]


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    stream = archive.extractfile(member)
    assert stream
    return stream.read()


def _tar_label(parts: dict[str, bytes]) -> Any:
    if ".cls" in parts:
        text = parts[".cls"].decode("utf-8-sig").strip()
        if "\0" in text:
            raise ValueError("a label holds zeros, as in a half-copied file")
        return int(text) if text.removeprefix("-").isdecimal() else text
    fields = json.loads(parts.get(".json", b"{}"))
    return next(
        (fields[k] for k in _LABEL_COLUMNS if isinstance(fields, dict) and k in fields), None
    )
