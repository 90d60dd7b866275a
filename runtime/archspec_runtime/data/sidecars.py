"""Files that belong together by name, as in WebDataset: `7.jpg`, `7.seg.png`, `7.txt`, `7.cls`."""

import json
import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from io import BytesIO
from typing import Any

import numpy as np

from archspec import InputError
from archspec_runtime.data.array_files import reading
from archspec_runtime.data.dataset import spot_checks
from archspec_runtime.data.metadata import IGNORING
from archspec_runtime.data.table import Cells, column_name
from archspec_runtime.data.tree import Tree

SIDECARS = (".cls", ".txt", ".caption", ".npy", ".json")
_MOST_IMAGES = 8  # in one sample


def images_by_field(names: Sequence[str]) -> dict[str, list[str]]:
    """Columns of names. They are several if most samples have a second image under one ending.

    In `cat.0.png` and `cat.1.png` the number is part of the name, and each is a sample.
    """
    pairs = [names[index : index + 2] for index in spot_checks(len(names))]
    if len(names) > 4096 and not any(len({_parted(n)[0] for n in pair}) == 1 for pair in pairs):
        return {"image": list(names)}
    samples: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        key, ending = _parted(name)
        samples[key][ending] = name
    # A lone image may be a JPEG here and a PNG there, and two tell themselves apart.
    rows = [_fields(sample) for sample in samples.values()]
    counts = Counter(field for row in rows for field in row)
    are_many = 2 * sum(len(row) > 1 for row in rows) > len(rows) > 1
    are_words = all(field[0].isalpha() for field in counts) and len(counts) <= _MOST_IMAGES
    if not (are_many and are_words):
        return {"image": list(names)}
    return {field: [row.get(field, "") for row in rows] for field in counts}


def sidecar_columns(
    tree: Tree, images: Sequence[str], others: Collection[str]
) -> tuple[dict[str, Cells], set[str]]:
    """What the files beside each image hold, and those files. Each is read when it is needed."""
    endings: dict[str, dict[str, str]] = defaultdict(dict)
    known = {*images, *(posixpath.splitext(name)[0] for name in images)} if others else set()
    for name in [name for name in others if name.lower().endswith(SIDECARS)]:
        endings[posixpath.splitext(name)[1].lower()][posixpath.splitext(name)[0]] = name
        key, ending = _parted(name)
        is_named_in_full = posixpath.splitext(name)[0] in known  # 7.jpg.txt, or 7.MP.txt
        if "." in ending and ending[0].isalpha() and not is_named_in_full:  # 7.clip.npy
            endings[f".{ending.lower()}"][key] = name
    columns, used = dict[str, Cells](), set[str]()
    for ending, files in endings.items():
        keys = ((posixpath.splitext(name)[0], name, _parted(name)[0]) for name in images)
        beside = [next((files[key] for key in three if key in files), "") for three in keys]
        if not (some := [name for name in beside if name]):
            continue
        used.update(some)
        read = partial(_cell, tree, beside)
        if ending.endswith(".json"):
            read = lru_cache(maxsize=1)(read)  # type: ignore[assignment]
            records = (_content(tree, some[index]) for index in spot_checks(len(some)))
            for key in {**record for record in records}:
                columns.setdefault(column_name(key), Cells(partial(_field, read, key)))
        else:
            title = {".cls": "label", ".npy": "vector"}.get(ending) or ending[1:].partition(".")[0]
            columns[title] = Cells(read)
    return columns, used


def _cell(tree: Tree, names: Sequence[str], index: int) -> Any:
    return _content(tree, names[index]) if names[index] else None


def _field(read: Any, key: str, index: int) -> Any:
    return (read(index) or {}).get(key)


def _content(tree: Tree, name: str) -> Any:
    content, path = tree.read(name), tree.root / name
    if name.lower().endswith(".npy"):
        with reading(path):
            return np.load(BytesIO(content))
    try:
        if "\0" in (text := content.decode("utf-8-sig")):
            raise ValueError("it holds zeros, as a half-copied file does")
        if not name.lower().endswith(".json"):
            return text.strip()
        return value if isinstance(value := json.loads(text), dict) else {"json": value}
    except ValueError as error:
        raise InputError(
            f"{path} is not UTF-8 text or JSON ({error})\n  hint: {IGNORING}"
        ) from None


def _parted(name: str) -> tuple[str, str]:
    """At the first dot of the file's own name."""
    dot = name.find(".", name.rfind("/") + 1)
    return name[:dot], name[dot + 1 :]


def _fields(sample: dict[str, str]) -> dict[str, str]:
    short = {ending.rpartition(".")[0] or "image": name for ending, name in sample.items()}
    return short if len(short) == len(sample) else sample
