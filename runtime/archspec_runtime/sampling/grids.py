"""Samples side by side in one picture."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont
lazy from matplotlib.font_manager import findfont

from archspec_runtime.data.dataset import Pixels
from archspec_runtime.data.pictures import to_picture
from archspec_runtime.diffusion.conditions import InputSpec
from archspec_runtime.sampling.condition_sources import ConditionSource
from archspec_runtime.sampling.shards import to_pixels
from archspec_runtime.store.pretrained import as_rgb

_GAP = 2
_LEAST_WITH_TEXT = 128  # pixels: smaller samples are enlarged, to make room for their captions
_LINE, _LINES = 13, 3  # a line's height in pixels, and how many a caption may take


def class_grid(tiles: Sequence[Pixels], labels: Sequence[int]) -> Pillow.Image:
    """With a few classes, each column is one class."""
    columns, classes = math.ceil(math.sqrt(len(tiles))), len(set(labels))
    if classes <= 20:
        columns = classes * max(1, round(columns / classes))
    return _laid_out(np.stack(tiles), columns)


def conditioned_grid(tiles: Sequence[Pixels], given: ConditionSource) -> Pillow.Image:
    """Each sample has the images that it was given on its left, and its texts below."""
    cells = []
    for index, tile in enumerate(tiles):
        sample, texts = to_picture(tile).convert("RGB"), given.texts(index)
        input_specs = [input_spec for input_spec in given.input_specs if input_spec.kind == "image"]
        values = (
            given.conditions(range(index, index + 1), torch.device("cpu")) if input_specs else {}
        )
        pictures = [
            *(_shown(input_spec, values[input_spec.name]) for input_spec in input_specs),
            sample,
        ]
        scale = math.ceil(_LEAST_WITH_TEXT / sample.width) if texts else 1
        width, height = scale * sample.width, scale * sample.height
        size = len(pictures) * width, height + bool(texts) * (_LINE * _LINES + _GAP)
        cell = Pillow.new("RGB", size, "white")
        for place, picture in enumerate(pictures):
            cell.paste(
                picture.resize((width, height), Pillow.Resampling.NEAREST), (place * width, 0)
            )
        if texts:
            _caption(cell, " | ".join(texts.values()), height)
        cells.append(np.asarray(cell))
    height, width = cells[0].shape[:2]
    columns = min(len(cells), math.ceil(math.sqrt(len(cells) * height / width)))
    return _laid_out(np.stack(cells), columns)


def _shown(input_spec: InputSpec, value: torch.Tensor) -> Pillow.Image:
    """What a masked copy hides is grey."""
    return to_picture(
        to_pixels(as_rgb(value[:, :-1] if input_spec.source == "masked" else value))[0]
    )


def _caption(cell: Pillow.Image, text: str, top: int) -> None:
    font, draw = ImageFont.truetype(findfont("DejaVu Sans"), _LINE - 3), ImageDraw.Draw(cell)
    rest = " ".join(text.split())[: _LINES * cell.width].encode(errors="replace").decode()
    for line in range(_LINES):
        end = next(
            (n for n in range(len(rest)) if font.getlength(rest[: n + 1]) > cell.width), None
        )
        if end is None:
            shown, rest = rest, ""
        elif line == _LINES - 1:
            shown = rest[: max(end - 2, 0)] + "…"
        else:
            end = rest.rfind(" ", 0, end + 1) + 1 or end
            shown, rest = rest[:end], rest[end:]
        draw.text((0, top + line * _LINE), shown, "black", font)


def _laid_out(tiles: Pixels, columns: int) -> Pillow.Image:
    rows = math.ceil(len(tiles) / columns)
    padding = (0, rows * columns - len(tiles)), (_GAP, 0), (_GAP, 0), (0, 0)
    tiles = np.pad(tiles, padding, constant_values=255)
    grid = np.concatenate([np.concatenate(row, axis=1) for row in np.split(tiles, rows)])
    return to_picture(grid[_GAP:, _GAP:])
