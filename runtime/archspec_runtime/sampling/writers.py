"""Samples as files: a grid, a folder of PNGs, or ADM's `.npz`."""

import math
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from archspec import InputError
from archspec.files import atomic
from archspec_runtime.data.dataset import Pixels
from archspec_runtime.data.pictures import MODES, to_picture
from archspec_runtime.progress import progress
from archspec_runtime.sampling.sampler import Sampler, seeded_noise

MAX_IN_GRID = 4096

Writer = Callable[[Path, Iterator[Pixels], list[int]], None]


def to_pixels(images: Tensor) -> Pixels:
    """Scale, clip and round in float32, as (images, height, width, channels)."""
    if not images.isfinite().all():
        raise InputError("the model gave values that are not finite; its weights may have diverged")
    pixels = ((images.float() + 1) * 127.5).clamp(0, 255).round().to(torch.uint8)
    return pixels.permute(0, 2, 3, 1).contiguous().cpu().numpy()


def drawn(sampler: Sampler, labels: list[int], seed: int) -> Iterator[Pixels]:
    """Each sample in turn. Sample i depends on the seed, i and its label alone."""
    with progress("sampling", len(labels)) as update:
        for start in range(0, len(labels), sampler.batch_size):
            span = range(start, min(start + sampler.batch_size, len(labels)))
            noise = seeded_noise(sampler.spec, seed, span)
            yield from to_pixels(sampler(torch.tensor(labels[start : span.stop]), noise))
            update(span.stop, "")


def writer_for(path: Path, count: int, channels: int) -> Writer:
    """By the path's suffix. It fails now, and not after the sampling."""
    suffix = path.suffix.lower()
    if suffix == ".npz":
        return _write_npz
    if channels not in MODES:
        raise InputError(f"a PNG cannot hold {channels} channels\n  hint: write a .npz")
    if suffix == ".png" and count > MAX_IN_GRID:
        raise InputError(
            f"a grid holds {MAX_IN_GRID} images at most\n  hint: write a folder or a .npz"
        )
    if suffix[1:].isalpha() and suffix != ".png" and not path.is_dir():
        raise InputError(f"cannot write a {suffix} file\n  hint: write a .png, a .npz or a folder")
    return _write_grid if suffix == ".png" else _write_folder


def write_samples(path: Path, sampler: Sampler, labels: list[int], seed: int) -> None:
    write = writer_for(path, len(labels), sampler.spec.image.channels)
    with atomic(path) as partial:
        write(partial, drawn(sampler, labels, seed), labels)


def _write_grid(path: Path, images: Iterator[Pixels], labels: list[int]) -> None:
    """With a few classes, each column is one class."""
    tiles, classes = np.stack(list(images)), len(set(labels))
    columns = math.ceil(math.sqrt(len(tiles)))
    if classes <= 20:
        columns = classes * max(1, round(columns / classes))
    rows, gap = math.ceil(len(tiles) / columns), 2
    padding = (0, rows * columns - len(tiles)), (gap, 0), (gap, 0), (0, 0)
    tiles = np.pad(tiles, padding, constant_values=255)
    grid = np.concatenate([np.concatenate(row, axis=1) for row in np.split(tiles, rows)])
    to_picture(grid[gap:, gap:]).save(path, "PNG")


def _write_folder(path: Path, images: Iterator[Pixels], labels: list[int]) -> None:
    path.mkdir()
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        to_picture(image).save(path / f"{index:06d}_class{label}.png")


def _write_npz(path: Path, images: Iterator[Pixels], labels: list[int]) -> None:
    """`arr_0` is written as the images come, so that they are never all in memory."""
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("arr_0.npy", "w", force_zip64=True) as stream:
            for index, image in enumerate(images):
                if index == 0:
                    shape = (len(labels), *image.shape)
                    header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(stream, header)
                stream.write(image.tobytes())
        with archive.open("arr_1.npy", "w") as stream:
            np.save(stream, np.array(labels, np.int64))
