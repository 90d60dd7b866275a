"""What Hugging Face `datasets` reads: parquet, its own Arrow files, and data sets on the Hub."""

import glob
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

lazy import datasets
lazy import pyarrow.parquet

from archspec import InputError
from archspec.files import cache_folder
from archspec.graph.canonical import digest
from archspec.spec.recipe import Data
from archspec_runtime.data.dataset import Images, SkippedFiles, spot_checks
from archspec_runtime.data.hashes import file_hash
from archspec_runtime.data.hub import limit_hub_timeout
from archspec_runtime.data.image_files import Encoded
from archspec_runtime.data.layout import files_by_split
from archspec_runtime.data.table import (
    LABEL_NAMES,
    Cells,
    DataSplits,
    Table,
    column_name,
    found_in_files,
)
from archspec_runtime.system.progress import console

SUFFIXES = (".parquet", ".arrow")


class _InCells(Encoded):
    def __init__(
        self, cells: Any, source: str, files: Sequence[Path], title: str, white: float | None
    ) -> None:
        super().__init__(white)
        self.cells, self.source, self.files, self.title = cells, source, files, title
        self.is_from_hub = not Path(source).exists()

    def __len__(self) -> int:
        return len(self.cells)

    def file(self, index: int) -> tuple[bytes, str]:
        cell, name = self.cells[int(index)].as_py(), f"{self.source}, row {index}"
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if not content and isinstance(cell, dict) and self.is_from_hub and cell["path"]:
            with datasets.utils.file_utils.xopen(cell["path"], "rb") as stream:
                content = stream.read()  # the library's own download
        if not content:
            raise InputError(f"{name}: the table does not hold this image itself")
        return content, name

    def content_hash(self, without: int | None = None) -> str:
        return digest(list(map(file_hash, self.files)), self.title)


def from_tables(
    root: Path, names: Sequence[str], settings: Data, skipped: SkippedFiles
) -> DataSplits:
    def read(parts: list[str]) -> Table:
        files = [root / name for name in parts]
        source = str(files[0] if len(files) == 1 else root)
        # By content: `datasets` itself would know a file by its name and time alone.
        cache = cache_folder("tables") / digest(list(map(file_hash, files)))[:24]
        features = [_features(file) for file in files if file.suffix != ".arrow"]
        for file, own in zip(files, features, strict=False):
            if own != features[0]:
                raise InputError(f"{file} has other columns or classes than {files[0]}")
        with _reading(source):
            if not features:
                data = datasets.concatenate_datasets(
                    [datasets.Dataset.from_file(str(f)) for f in files]
                )
            else:
                paths = [glob.escape(str(file.absolute())) for file in files]
                data = datasets.Dataset.from_parquet(
                    paths, features=features[0], cache_dir=str(cache)
                )
        return _table(data, source, files, settings)

    splits = files_by_split(names)
    firsts = [Path(name) for name in splits["train"] if re.search(r"-0+-of-|/train\.", name)]
    if len(parent_folders := {path.parent for path in firsts}) > 1:
        message = (
            f"{root} holds several sets of tables: {', '.join(sorted(map(str, parent_folders)))}"
        )
        raise InputError(f"{message}\n  hint: give --data one of those folders")
    return found_in_files(names, splits, read, skipped)


def from_hub(name: str, settings: Data) -> DataSplits:
    """`OWNER/NAME`, or `OWNER/NAME:CONFIG`. The library keeps its own cache of these."""
    limit_hub_timeout()
    with _reading(name):
        found = datasets.load_dataset(*name.split(":", 1))

    def read(parts: list[str]) -> Table:
        data = datasets.concatenate_datasets([found[part] for part in parts])
        return _table(data, name, [Path(file["filename"]) for file in data.cache_files], settings)

    return DataSplits(
        {split: partial(read, parts) for split, parts in files_by_split(list(found)).items()}
    )


def _table(data: Any, source: str, files: Sequence[Path], settings: Data) -> Table:
    columns: dict[str, Images | Cells] = {}
    for title, feature in data.features.items():
        cells, title = data.data.column(title), column_name(title)
        if isinstance(feature, datasets.Image) or _holds_pictures(cells):
            columns[title] = _InCells(cells, source, files, title, settings.white)
        else:
            names = tuple(map(str, getattr(feature, "names", ())))
            whole = cells.to_pylist() if names or title in LABEL_NAMES else None
            columns[title] = Cells(partial(_cell, cells), whole, names)
    return Table(source, len(data), columns)


def _holds_pictures(cells: Any) -> bool:
    """Other bytes, such as checksums, are too short to be one."""
    first = next(
        (
            cell
            for index in spot_checks(len(cells) or 1)[: len(cells)]
            if (cell := _cell(cells, index))
        ),
        None,
    )
    content = first.get("bytes") if isinstance(first, dict) else first
    return isinstance(content, bytes) and len(content) > 32


def _cell(cells: Any, index: int) -> Any:
    return cells[int(index)].as_py()


def _features(file: Path) -> Any:
    """Each file's are read, since the library's error would not say which one is cut short."""
    with _reading(str(file)):
        schema = pyarrow.parquet.read_schema(file)
        features = datasets.Features.from_arrow_schema(schema.remove_metadata())
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        for title, kind in about.get("info", {}).get("features", {}).items():
            if title in features and isinstance(kind, dict) and "names" in kind:
                features[title] = datasets.ClassLabel(names=kind["names"])
        return features


@contextmanager
def _reading(source: str) -> Iterator[None]:
    if not console.is_terminal:
        datasets.disable_progress_bars()
    try:
        yield
    except Exception as error:  # from the network, the cache or the files: each has its own
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise InputError(f"{source}: cannot read this data set ({reason})") from None
