"""Folders that are columns and not classes, as `images/7.jpg` with `masks/7.png`."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field

from archspec import InputError
from archspec.spec.diagnostics import listing, unknown
from archspec.spec.recipe import Data
from archspec_runtime.data.layout import split_word

_IMAGES = {"image", "images", "img", "imgs", "jpegimages", "leftimg8bit"}
_INPUTS = {"input", "inputs", "source", "sources", "lr", "low"}
_TARGETS = {"target", "targets", "gt", "hr"}
_OTHERS = {"mask", "masks", "label", "labels", "annotations", "segmentations", "gtfine", *_TARGETS}
_OTHERS |= {"segmentationclass", "conditioning_images", "depth"}


@dataclass(frozen=True)
class Pairs:
    images: list[str] = field(default_factory=list)  # of the chosen column
    depth: int | None = None  # of the folders that are columns
    title: str = "image"
    others: dict[str, dict[str, str]] = field(default_factory=dict)  # by column, and by image
    unpaired: list[str] = field(default_factory=list)

    def plain(self, home: str) -> tuple[str, ...]:
        """A folder's names without the column's, of which only a split's word stays."""
        parts = home.split("/") if home else []
        if self.depth is not None:
            parts[self.depth : self.depth + 1] = filter(None, [split_word(parts[self.depth])])
        return tuple(parts)


def paired(images: list[str], parent_folders: set[str], settings: Data, source: object) -> Pairs:
    folders = [home.split("/") for home in parent_folders if home]
    for depth in range(max(map(len, folders), default=0) * (settings.label != "folder")):
        titles = sorted({_title(folder[depth]) for folder in folders if len(folder) > depth})
        is_meant = sum(bool(kind & {*titles}) for kind in (_IMAGES, _INPUTS, _OTHERS)) > 1
        if len(titles) > 1 and (chosen := _title(settings.image or "")) in titles and chosen:
            return _by_column(images, depth, chosen)
        if is_meant and settings.image != "all":
            if len(usual := _IMAGES & {*titles}) == 1:
                return _by_column(images, depth, *usual)
            if settings.image:
                raise unknown(
                    "column of images", settings.image, titles, str(source)
                ).as_input_error()
            message = f"{source} has {listing([f'`{t}`' for t in titles])}, which look like columns"
            hint = f"choose the one to learn, as in --set data.image={likeliest(titles)}"
            hint += "; or --set data.label=folder"
            raise InputError(f"{message}\n  hint: {hint}")
    return Pairs()


def likeliest(names: list[str]) -> str:
    """Of several columns, the one that a model would most likely learn."""
    return min(names, key=lambda name: name not in _TARGETS)


def _by_column(names: list[str], depth: int, chosen: str) -> Pairs:
    columns: dict[str, list[str]] = defaultdict(list)
    for name in names:
        columns[_title(name.split("/")[depth]) if name.count("/") > depth else ""].append(name)
    images, others, level = columns.pop(chosen), {}, Pairs(depth=depth)

    def key(name: str) -> tuple[tuple[str, ...], str]:
        home, own = posixpath.split(posixpath.splitext(name)[0])
        return level.plain(home), own.removesuffix("_mask")

    for title, column in [item for item in columns.items() if item[0]]:
        by_key = {key(name): name for name in column}
        if all(key(image) in by_key for image in images):
            others[title] = {image: by_key[key(image)] for image in images}
    used = {*images, *(name for column in others.values() for name in column.values())}
    title = "image" if chosen in _IMAGES else chosen
    return Pairs(images, depth, title, others, [name for name in names if name not in used])


def _title(name: str) -> str:
    """`masks` for `train_masks`."""
    return re.sub(rf"[\W_]*{split_word(name) or '$'}[\W_]*", "", name.lower())
