"""Which data a name or a path stands for."""

import re
from difflib import get_close_matches
from itertools import filterfalse
from pathlib import Path

from archspec import InputError
from archspec.spec.recipe import Data
from archspec_runtime.data import hugging_face
from archspec_runtime.data.arrays import from_array_files, from_npy, from_npz
from archspec_runtime.data.dataset import Dataset, PassedOver
from archspec_runtime.data.folders import from_tree
from archspec_runtime.data.hashes import as_bytes, scanned
from archspec_runtime.data.idx import from_idx
from archspec_runtime.data.layout import is_archive
from archspec_runtime.data.metadata import is_metadata
from archspec_runtime.data.named import NAMES, named
from archspec_runtime.data.packed import MANIFEST, from_packed
from archspec_runtime.data.pictures import EXTENSIONS
from archspec_runtime.data.table import Found, understood
from archspec_runtime.data.tree import Tree, files_in, note, unpacked

HUB = "hf:"
_KINDS = (
    f"data is a folder, a tar or zip, a .npz, a .npy, parquet, {HUB}OWNER/NAME on the Hugging Face "
    f"Hub, or one of {', '.join(NAMES)}"
)


def open_data(source: str, settings: Data | None = None, is_strict: bool = True) -> Dataset:
    """The training split. Unless `is_strict`, the settings were made for another source."""
    settings = settings or Data()
    return understood(_found(source, settings), settings, is_strict)


def _found(source: str, settings: Data) -> Found:
    """A path here wins over a name."""
    path = Path(source).expanduser()
    if path.is_dir() and source:
        if (path / MANIFEST).is_file():
            return from_packed(path)
        passed_over: PassedOver = {}
        return from_idx(path) or _of_files(path, files_in(path, passed_over), settings, passed_over)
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
    raise InputError(f"there is no file or folder {source or '``'}\n  hint: {hint}")


def _is_on_hub(source: str) -> bool:
    """`OWNER/NAME` is, unless OWNER is a folder here, and so the rest a slip."""
    is_like = re.fullmatch(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?", source)
    return source.startswith(HUB) or bool(
        is_like
        and not Path(source).parent.exists()
        and not is_archive(source)
        and not source.endswith((".npz", ".npy", ".parquet"))
    )


def _of_files(root: Path, names: list[str], settings: Data, passed_over: PassedOver) -> Found:
    """Images, archives, tables or arrays. Beside more images, one of the others is a stray."""
    images, others = _images_and_others(names)
    if pngs := [name for name in images if name[-4:] == ".png"]:
        ours = {
            pngs[index] for index in scanned(root, as_bytes(pngs), "png")["is_ours"].nonzero()[0]
        }
        note(passed_over, "written by archspec", sorted(ours))
        images = [name for name in images if name not in ours] if ours else images
    archives = list(filter(is_archive, others))
    tables = [n for n in others if n.lower().endswith(hugging_face.SUFFIXES) and not is_metadata(n)]
    arrays = [name for name in others if name.lower().endswith((".npy", ".npz"))]
    tree, fewest = Tree(root), max(len(images), 1)
    if len(archives) >= fewest:
        note(passed_over, "beside the archives", sorted(set(images + others) - {*archives}))
        tree = unpacked(root, archives)
        images, others = _images_and_others(sorted(tree.inside))
    elif len(tables) >= fewest:
        note(passed_over, "beside the tables", sorted(set(images + others) - {*tables}))
        return hugging_face.from_tables(root, tables, settings, passed_over)
    elif arrays and not images:
        note(passed_over, "beside the arrays", sorted(set(others) - {*arrays}))
        return from_array_files(root, arrays, settings, passed_over)
    if not images:
        where = root / archives[0] if len(archives) == 1 else root
        raise InputError(f"{where} holds no images\n  hint: these count: {' '.join(EXTENSIONS)}")
    return from_tree(tree, images, others, settings, passed_over)


def _images_and_others(names: list[str]) -> tuple[list[str], list[str]]:
    others = [name for name in names if not name.lower().endswith(EXTENSIONS)]
    return list(filterfalse(set(others).__contains__, names)) if others else names, others
