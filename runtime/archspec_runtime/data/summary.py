"""What was understood of a data set, for people and as JSON."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from archspec import InputError
from archspec.graph.types import Image
from archspec_runtime.data.classes import as_text
from archspec_runtime.data.dataset import Dataset, Images, Values, spot_checks
from archspec_runtime.system.plots import new_figure, save_figure
from archspec_runtime.system.progress import say

_LISTED = 20  # classes
_MOST_TEXTS = 2000  # that are read, evenly spaced, to count the empty ones
_SHEET = 10, 8, Image(3, 96, 96)  # its columns, its most rows, and each picture


def summary(data: Dataset) -> dict[str, Any]:
    skipped = {
        reason: {"count": len(names), "examples": list(map(as_text, names[:3]))}
        for reason, names in data.skipped.items()
    }
    return {
        "splits": {name: _of_split(part) for name, part in data.splits.items()},
        "passed_over": skipped,
    }


def summary_text(data: Dataset) -> str:
    lines = []
    for name, split in summary(data)["splits"].items():
        lines += [f"{name}: {split['images']:,} images"]
        for title, column in split["columns"].items():
            origin = f", from `{column['from']}`" if column.get("from", title) != title else ""
            lines.append(f"  column `{title}`: {column['kind']}{origin}{_details(column)}")
        counts = [f"{name} ({count:,})" for name, count in split["classes"]]
        if len(counts) > _LISTED:
            sizes = [count for _, count in split["classes"]]
            counts[_LISTED:] = [f"and more, of {min(sizes):,} to {max(sizes):,} images each"]
        lines.append(
            f"  {len(split['classes']):,} classes: {', '.join(counts)}"
            if counts
            else "  no classes"
        )
    return "\n".join(lines + _skipped(data))


def brief(source: str, data: Dataset, read: Collection[str] | None = None) -> str:
    """In a few lines, and without reading an image. A model reads the columns in `read`."""
    classes = f"{len(data.class_names):,}" if data.class_names else "no"
    origin = f" by {data.origins['label']}" if data.class_names and "label" in data.origins else ""
    others = ", ".join(
        f"{name} ({column.kind}{', unused' * (read is not None and name not in read)})"
        for name, column in data.others.items()
    )
    first = f"{source}: {len(data):,} images, {classes} classes{origin}"
    return "\n".join([first + (f"; also {others}" if others else ""), *_skipped(data)])


def write_contact_sheet(data: Dataset, path: Path) -> None:
    """As training crops them: the classes in turn, with a row's further images below it."""
    width, most, shape = _SHEET
    columns = [data.images, *(c for c in data.others.values() if isinstance(c, Images))]
    order = np.argsort(data.labels, kind="stable")
    count = min(len(data), width * max(1, most // len(columns)))
    rows = order[np.linspace(0, len(data) - 1, count).round().astype(int)].tolist()
    height = math.ceil(count / width) * len(columns)
    figure = new_figure(1.1 * width, 1.3 * height)
    grid = figure.subplots(height, width, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    text = data.others.get("text")
    for number, row in enumerate(rows):
        top, left = number // width * len(columns), number % width
        titles = [data.class_names[data.labels[row]]] if data.class_names else []
        titles += [text.read(row)] if isinstance(text, Values) and text.kind == "text" else []
        grid[top, left].set_title("\n".join(_short(t, 22) for t in titles), fontsize=6)
        for axes, column in zip(grid[top:, left], columns, strict=False):
            axes.imshow(column.pixels(row, shape))
    save_figure(figure, path)


def _of_split(data: Dataset) -> dict[str, Any]:
    columns = {"image": {**_column(data.images, len(data)), "from": data.origins["image"]}}
    if data.class_names:
        columns["label"] = {"kind": "label", "from": data.origins.get("label", "label")}
    for name, column in data.others.items():
        columns[f"{name} (other)" if name in columns else name] = _column(column, len(data))
    counts = np.bincount(data.labels, minlength=len(data.class_names)).tolist()
    classes = [[name, count] for name, count in zip(data.class_names, counts, strict=False)]
    return {"images": len(data), "columns": columns, "classes": classes}


def _details(column: dict[str, Any]) -> str:
    if column["kind"] == "text":
        empty = f"; {column['empty']:,} of {column['read']:,} read are empty"
        return f"; {_short(column['first'], 60)!r}" + empty * bool(column["empty"])
    order = " (height x width)" * (column["kind"] == "image")
    return f"; {column['sizes']}{order}" if column.get("sizes") else ""


def _column(column: Images | Values, count: int) -> dict[str, Any]:
    if isinstance(column, Values) and column.kind == "text":
        texts = [column.read(row) for row in range(0, count, math.ceil(count / _MOST_TEXTS))]
        empty = sum(not text.strip() for text in texts)
        return {"kind": "text", "first": texts[0], "read": len(texts), "empty": empty}
    if isinstance(column, Values):
        return {"kind": column.kind, "sizes": "x".join(map(str, column.read(0).shape))}
    sizes, tried = [], spot_checks(len(column))
    for index in tried:
        try:
            sizes.append(column.size(index))
        except InputError as error:
            say(str(error))
    texts = [f"{height}x{width}" for height, width in sorted(set(sizes), key=math.prod)]
    text = f"smallest {texts[0]}, largest {texts[-1]}" if len(texts) > 1 else "".join(texts)
    return {"kind": "image", "sizes": text + f" in {len(tried)} tried" * (len(tried) < len(column))}


def _short(text: str, most: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 3] + "..."


def _skipped(data: Dataset) -> list[str]:
    return [
        f"  skipped, as {reason}: {len(names):,}, such as {as_text(names[0])}"
        for reason, names in data.skipped.items()
    ]
