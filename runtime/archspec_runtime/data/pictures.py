"""Bringing any picture to a model's size and channels."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from io import BytesIO
from typing import Any

import numpy as np
from PIL import ExifTags, UnidentifiedImageError
from PIL import Image as Pillow

from archspec import InputError
from archspec.graph.types import Image
from archspec_runtime.data.dataset import Pixels

EXTENSIONS: tuple[str, ...] = (".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png")
EXTENSIONS += (".ppm", ".tif", ".tiff", ".webp", ".heic", ".heif")
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# By EXIF orientation. Pillow's own helper also rewrites the EXIF, and fails on a sloppy one.
_TURNS = dict(enumerate(map(Pillow.Transpose, (0, 3, 1, 5, 4, 6, 2)), 2))
_END_MARKS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND"}
_DEEP = 2**14  # 16-bit images that all stay below this hold 14 bits or fewer


def decoded(content: bytes, name: str, shape: Image, white: float | None = None) -> Pixels:
    with opened(content, name) as picture:
        return fitted(_in_8_bits(picture, name, white), shape)


@contextmanager
def opened(content: bytes, name: str) -> Iterator[Pillow.Image]:
    """Read an image file, whatever its extension says. An unreadable one is reported as `name`."""
    if content[4:8] == b"ftyp" and not content[8:12].startswith(b"avi"):
        read_heic(name)
    try:
        with Pillow.open(BytesIO(content)) as picture:
            _check_end(picture, content)
            picture.info["has_16_bits"] = _has_16_bits(picture)
            picture.load()
            turn = _TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
            yield picture if turn is None else picture.transpose(turn)
    except UnidentifiedImageError:
        raise InputError(f"{name}: cannot read this image (no format that Pillow knows)") from None
    except (OSError, SyntaxError, ValueError, Pillow.DecompressionBombError) as error:
        raise InputError(f"{name}: cannot read this image ({error})") from None


@cache
def _register_heic() -> None:
    import_module("pillow_heif").register_heif_opener()


def read_heic(name: str) -> None:
    """Make Pillow able to."""
    try:
        _register_heic()
    except ModuleNotFoundError:
        hint = (
            f"install archspec's extra `heic`, or run `{sys.executable} -m pip install pillow-heif`"
        )
        raise InputError(
            f"{name} is a HEIC photo, which needs pillow-heif\n  hint: {hint}"
        ) from None


def _check_end(picture: Any, content: bytes) -> None:
    """These decoders make pixels of the zeros in a half-copied file. A whole one may be padded."""
    mark = _END_MARKS.get(picture.format)
    if (mark and content.endswith(bytes(8)) and content.find(mark, picture.fp.tell()) < 0) or (
        picture.format in ("WEBP", "AVIF", "HEIF") and content.endswith(bytes(512))
    ):
        raise ValueError("it ends in zeros, as a half-copied file does")


def check_levels(files: Iterable[tuple[bytes, str]]) -> None:
    """Refuse deep images whose white is not plain, such as 12 bits that are held in 16."""
    peaks = {}
    for content, name in files:
        with suppress(OSError, SyntaxError, ValueError, Pillow.DecompressionBombError):
            picture = Pillow.open(BytesIO(content))
            if picture.mode == "F":
                _in_8_bits(picture, name, None)
            elif picture.mode.startswith("I"):
                peaks[name] = int(np.asarray(picture).max())
            elif _has_16_bits(picture):
                peaks[name] = 256 * int(np.asarray(picture.convert("RGB")).max())
    if 0 < (peak := max(peaks.values(), default=0)) < _DEEP:
        message = f"{next(iter(peaks))} and the like hold 16 bits, but reach only {peak:,}"
        likely = 2 ** max(8, peak.bit_length() + peak.bit_length() % 2) - 1
        raise InputError(
            f"{message}\n  hint: say which value is white, as in --set data.white={likely}"
        )


def _has_16_bits(picture: Any) -> bool:
    """Of a colour image's, Pillow reads the upper 8."""
    return (
        picture.format in ("PNG", "TIFF")
        and bool(picture.tile)
        and ";16" in str(picture.tile[0].args)
    )


def _in_8_bits(picture: Pillow.Image, name: str, white: float | None) -> Pillow.Image:
    """Pillow's `convert` would clip deep grey images, and not scale them."""
    if not picture.mode.startswith(("I", "F")):
        if picture.info["has_16_bits"] and (white or 65535) < 65535:
            raise InputError(
                f"{name}: the low bits of 16-bit colour cannot be read; convert it to 8"
            )
        return picture
    values = np.asarray(picture)
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds values that are not finite")
    if white is None:
        low, high = float(values.min()), float(values.max())
        white = 65535 if picture.mode != "F" else 1 if high < 16 else 255
        if low < -0.02 * white or high > 1.02 * white:
            message = f"{name} holds values from {low:g} to {high:g}"
            raise InputError(
                f"{message}\n  hint: 0 is black; say which is white, with --set data.white"
            )
    return Pillow.fromarray(np.clip(values / white * 255, 0, 255).round().astype(np.uint8))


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
