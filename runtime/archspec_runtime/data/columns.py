"""The columns of a data set that a model's inputs read."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, overload

import numpy as np

from archspec import Image, InputError, Spec
from archspec.graph.canonical import digest
from archspec.spec.diagnostics import listing
from archspec_runtime.data.dataset import Dataset, Images, Values
from archspec_runtime.data.table import column_name

_KINDS = {"image": "images", "text": "text", "vector": "numbers"}
_MOST_COUNTED = 100_000


class Column(Sequence[Any]):
    """Each row is pixels, a string or a vector, as the input takes it."""

    def __init__(self, name: str, spec: Spec, dataset: Dataset, source: object) -> None:
        self.type, self.rows = spec.graph.inputs[name], range(len(dataset))
        self.kind, self.title = type(self.type).__name__.lower(), spec.graph.origins[name].column
        self.is_droppable = spec.graph.origins[name].droppable
        found = dataset.others.get(self.title) or dataset.others.get(column_name(self.title))
        if found is None or found.kind != self.kind:
            alike = [
                f"`{title}`" for title, other in dataset.others.items() if other.kind == self.kind
            ]
            has = f"it has {listing(alike)}" if alike else "`archspec data` shows what it has"
            hint = (
                f"{has}; the input's `column:` chooses, which is {name}_column in the shipped specs"
            )
            if self.kind == "text" and not alike:
                hint = "put each caption in a .txt file beside its image, or in metadata.jsonl"
            for reason, names in dataset.skipped.items():
                hint += f"\n  note: {names[0]} was skipped, as {reason}"
            message = f"the input `{name}` needs a column `{self.title}` of {_KINDS[self.kind]}"
            raise InputError(f"{message}, and {source} has none\n  hint: {hint}")
        self.values: Images | Values = found
        if self.kind == "vector" and (size := self[0].size) != self.type.shape[0]:
            message = (
                f"the input `{name}` is {self.type}, but `{self.title}` in {source} has {size}"
            )
            raise InputError(f"{message}\n  hint: set its `width`")

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(rows := self.rows[index], range):
            return [self[row] for row in rows]
        if isinstance(self.values, Images):
            assert isinstance(self.type, Image)
            return self.values.pixels(rows, self.type)
        value = self.values.read(rows)
        if self.kind != "vector":
            return value
        if not np.isfinite(value).all() and not (self.is_droppable and np.isnan(value).all()):
            hint = "fill it in" + ", or leave it all out for the null value" * self.is_droppable
            message = f"row {rows} of `{self.title}` has a number that is missing or not finite"
            raise InputError(f"{message}\n  hint: {hint}")
        return np.nan_to_num(value).ravel()

    def subsample(self) -> Sequence[Any]:
        """Rows that stand for all of them, in a count."""
        return self[:: -(-len(self) // _MOST_COUNTED)]

    def content_hash(self) -> str:
        if isinstance(self.values, Images):
            return self.values.content_hash()
        content = hashlib.sha256()
        for value in self:
            content.update(json.dumps(value).encode() if self.kind == "text" else value.tobytes())
        return content.hexdigest()


def split_captions(text: str) -> list[str]:
    """An image may have several captions, which its cell holds as a JSON list."""
    with suppress(ValueError, RecursionError):
        if text.startswith("[") and all(isinstance(each, str) for each in json.loads(text)):
            return json.loads(text) or [""]
    return [text]


def columns_of(spec: Spec, dataset: Dataset, source: object = "the data") -> dict[str, Column]:
    """By the names of the inputs."""
    names = [name for name, origin in spec.graph.origins.items() if origin.column]
    return {name: Column(name, spec, dataset, source) for name in names}


def has_conditions(spec: Spec) -> bool:
    """Whether its samples need more than a label, and so examples of a data set."""
    return bool(spec.graph.origins.keys() - spec.scalars)


def examples_content(spec: Spec, dataset: Dataset) -> str:
    """A hash of all that a model can read of these examples."""
    columns = [column.content_hash() for column in columns_of(spec, dataset).values()]
    return digest(
        (dataset.images.content_hash(), dataset.label_hash, dataset.class_names, *columns)
    )
