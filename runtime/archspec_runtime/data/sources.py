"""Which data a name or a path stands for."""

import re
import zipfile
from contextlib import suppress
from difflib import get_close_matches
from itertools import filterfalse
from pathlib import Path

from archspec import InputError
from archspec.spec.recipe import Data
from archspec_runtime.data import hugging_face
from archspec_runtime.data.arrays import from_array_files, from_npy, from_npz
from archspec_runtime.data.builtin import NAMES, named
from archspec_runtime.data.dataset import Dataset, SkippedFiles
from archspec_runtime.data.folders import from_tree
from archspec_runtime.data.idx import from_idx
from archspec_runtime.data.layout import ARCHIVES, is_archive, stem
from archspec_runtime.data.metadata import is_metadata
from archspec_runtime.data.packed import MANIFEST, from_packed
from archspec_runtime.data.pictures import EXTENSIONS
from archspec_runtime.data.table import DataSplits, dataset_from_tables
from archspec_runtime.data.tree import OUR_MARK, add_skipped, files_in, unpacked, without_ours

HUB = "hf:"
_FEW = 4  # pictures, such as previews, that may lie beside a data set
_KINDS = (
    f"data is a folder, a tar or zip, a .npz, a .npy, parquet, {HUB}OWNER/NAME on the Hugging Face "
    f"Hub, or one of {', '.join(NAMES)}"
)


class NoSuchData(InputError):
    """Neither a path nor a name that we know."""


def open_data(source: str, settings: Data | None = None, is_strict: bool = True) -> Dataset:
    """The training split. Unless `is_strict`, the settings were made for another source."""
    settings = settings or Data()
    return dataset_from_tables(_found(source, settings), settings, is_strict)


def _found(source: str, settings: Data) -> DataSplits:
    """A path here wins over a name."""
    path = Path(source).expanduser()
    if path.is_dir() and source:
        if (path / MANIFEST).is_file():
            return from_packed(path)
        skipped: SkippedFiles = {}
        return from_idx(path) or _of_files(path, files_in(path, skipped), settings, skipped)
    if path.is_file():
        if is_archive(path.name) or path.suffix.lower() in hugging_face.SUFFIXES:
            return _of_files(path.parent, [path.name], settings, {})
        if read := {".npz": from_npz, ".npy": from_npy}.get(path.suffix.lower()):
            return read(path, settings)
        raise InputError(f"cannot read {path} as a data set\n  hint: {_KINDS}")
    if source in NAMES:
        return named(source)
    if _is_on_hub(source):
        return hugging_face.from_hub(source.removeprefix(HUB), settings)
    near = get_close_matches(source, [*NAMES, *map(str, path.parent.glob("*"))], 1, 0.8)
    hint = f"did you mean {near[0]}?" if near else _KINDS
    raise NoSuchData(f"there is no file or folder {source or '``'}\n  hint: {hint}")


def _is_on_hub(source: str) -> bool:
    """`OWNER/NAME` is, unless OWNER is a folder here, and so the rest a slip."""
    is_like = re.fullmatch(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", source)
    return source.startswith(HUB) or bool(
        is_like
        and not Path(source).parent.exists()
        and not is_archive(source)
        and not source.endswith((".npz", ".npy", ".parquet"))
    )


def _of_files(root: Path, names: list[str], settings: Data, skipped: SkippedFiles) -> DataSplits:
    """Images, archives, tables or arrays."""
    images, others = _images_and_others(names)
    tree, images = without_ours(root, images, skipped)
    kind, files = _containers(root, images, others)
    metadata = list(filter(is_metadata, others)) if kind == "archives" else []
    if files:
        add_skipped(skipped, f"beside the {kind}", sorted({*images, *others} - {*files, *metadata}))
        if kind != "archives":
            read = hugging_face.from_tables if kind == "tables" else from_array_files
            return read(root, files, settings, skipped)
        tree = unpacked(root, files)
        images, others = _images_and_others(sorted([*tree.inside, *metadata]))
    if not images:
        where = root / files[0] if len(files) == 1 else root
        raise InputError(f"{where} holds no images\n  hint: these count: {' '.join(EXTENSIONS)}")
    return from_tree(tree, images, others, settings, skipped)


def _containers(root: Path, images: list[str], others: list[str]) -> tuple[str, list[str]]:
    """The largest kind of file that holds many images, unless these are strays among images."""

    def size(names: list[str]) -> int:
        return sum((root / name).stat().st_size for name in names)

    kinds = {"archives": ARCHIVES, "tables": hugging_face.SUFFIXES, "arrays": (".npy", ".npz")}
    if len(images) > max(len(others), _FEW):
        return "", []
    own = {name.partition(".")[0] for name in images}
    found = {
        kind: [n for n in others if n.lower().endswith(ends) and not is_metadata(n)]
        for kind, ends in kinds.items()
    }
    found["arrays"] = [
        name
        for name in found["arrays"]
        if name.partition(".")[0] not in own and not _is_ours(root / name)
    ]
    shards = set(map(stem, found["archives"]))  # img2dataset describes each in a parquet file
    found["tables"] = [name for name in found["tables"] if name.rpartition(".")[0] not in shards]
    kind, files = max(found.items(), key=lambda item: (size(item[1]), len(item[1])))
    is_data = len(files) >= len(images) or (
        len(images) <= _FEW and not _in_classes(images) and size(files) > 0
    )
    return (kind, files) if is_data else ("", [])


def _in_classes(images: list[str]) -> bool:
    return len({name.rpartition("/")[0] for name in images}) > 1


def _is_ours(path: Path) -> bool:
    with suppress(zipfile.BadZipFile):
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return archive.comment == OUR_MARK.encode()
    return False


def _images_and_others(names: list[str]) -> tuple[list[str], list[str]]:
    others = [name for name in names if not name.lower().endswith(EXTENSIONS)]
    return list(filterfalse(set(others).__contains__, names)) if others else names, others
