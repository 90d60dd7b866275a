"""Bringing any picture to a model's size and channels."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, UnidentifiedImageError
from PIL import Image as Pillow

from archspec import InputError
from archspec.graph.types import Image
from archspec_runtime.data.dataset import Pixels

EXTENSIONS: tuple[str, ...] = (".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png")
EXTENSIONS += (".ppm", ".tif", ".tiff", ".webp")
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# By EXIF orientation. Pillow's own helper also rewrites the EXIF, and fails on a sloppy one.
_TURNS = dict(enumerate(map(Pillow.Transpose, (0, 3, 1, 5, 4, 6, 2)), 2))


def decoded(file: Path | IO[bytes], name: str, shape: Image) -> Pixels:
    with opened(file, name) as picture:
        return fitted(picture, shape)


@contextmanager
def opened(file: Path | IO[bytes], name: str) -> Iterator[Pillow.Image]:
    """Read an image file, whatever its extension says. An unreadable one is reported as `name`."""
    try:
        with Pillow.open(file) as picture:
            _check_end(picture)
            picture.load()
            turn = _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
            yield picture if turn is None else picture.transpose(turn)
    except UnidentifiedImageError:
        raise InputError(f"{name}: cannot read this image (no format that Pillow knows)") from None
    except (OSError, SyntaxError, ValueError, Pillow.DecompressionBombError) as error:
        raise InputError(f"{name}: cannot read this image ({error})") from None


def _check_end(picture: Any) -> None:
    """A JPEG decoder makes pixels of the zeros in a half-copied file, and misses no end marker."""
    if picture.format in ("JPEG", "MPO"):
        start = picture.fp.tell()  # of the coded pixels
        picture.fp.seek(-8, os.SEEK_END)
        if not any(picture.fp.read()):
            picture.fp.seek(start)
            if b"\xff\xd9" not in picture.fp.read():
                raise ValueError("it ends in zeros, as a half-copied file does")


def from_array(pixels: Pixels, shape: Image) -> Pixels:
    if pixels.shape == (shape.height, shape.width, shape.channels):
        return pixels
    return fitted(to_picture(pixels), shape)


def to_picture(pixels: Pixels) -> Pillow.Image:
    _mode(pixels.shape[-1])
    return Pillow.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def fitted(picture: Pillow.Image, shape: Image) -> Pixels:
    picture = _cropped(_converted(picture, _mode(shape.channels)), shape.width, shape.height)
    return np.asarray(picture).reshape(shape.height, shape.width, shape.channels)


def _mode(channels: int) -> str:
    if channels not in MODES:
        raise InputError(f"a picture has 1 to 4 channels, not {channels}; arrays may have more")
    return MODES[channels]


def _converted(picture: Pillow.Image, mode: str) -> Pillow.Image:
    if picture.mode.startswith("I"):  # 16-bit grey, which `convert` would clip and not scale
        grey = np.clip(np.asarray(picture) / 257, 0, 255).round()
        picture = Pillow.fromarray(grey.astype(np.uint8))
    if picture.has_transparency_data and "A" not in mode:  # as a viewer shows it, over white
        white = Pillow.new("RGBA", picture.size, "white")
        picture = Pillow.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == mode else picture.convert(mode)


def _cropped(picture: Pillow.Image, width: int, height: int) -> Pillow.Image:
    """ADM's crop: halve with a box filter while that fits, resize to cover, take the centre."""
    while picture.width >= 2 * width and picture.height >= 2 * height:
        picture = picture.resize((picture.width // 2, picture.height // 2), Pillow.Resampling.BOX)
    scale = max(width / picture.width, height / picture.height)
    size = round(picture.width * scale), round(picture.height * scale)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    picture = picture.resize(size, Pillow.Resampling.BICUBIC)
    return picture.crop((left, top, left + width, top + height))
