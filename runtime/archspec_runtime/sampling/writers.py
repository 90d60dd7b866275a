"""Samples as files: a grid, a folder of PNGs, or ADM's `.npz`."""

import shutil
import zipfile
from collections.abc import Callable
from io import BytesIO
from pathlib import Path

import numpy as np

from archspec import InputError
from archspec.files import atomic, sole_writer, write_rows
from archspec.outputs import is_folder_name, refuse_existing
from archspec.png_marker import with_png_marker
from archspec_runtime.data.array_files import write_npy_header
from archspec_runtime.data.pictures import MODES, to_picture
from archspec_runtime.data.tree import OUR_MARK
from archspec_runtime.sampling.grids import class_grid, conditioned_grid
from archspec_runtime.sampling.shards import Images, SamplingJob
from archspec_runtime.store.model_file import spec_of
from archspec_runtime.system.ranks import Ranks
from archspec_runtime.system.seeds import shuffled

MAX_IN_GRID = 4096

Writer = Callable[[Path, Images, SamplingJob], None]


def write_samples(path: Path, job: SamplingJob, ranks: Ranks, force: bool = False) -> None:
    """The shards wait in a hidden folder beside `path` until that is whole."""
    channels, place = spec_of(job.model).image.channels, path.resolve()
    write = ranks.each(lambda: writer_for(path, len(job.labels), channels))
    ranks.first(lambda: refuse_existing(path, force, is_folder=write is _write_folder))
    work = place.with_name(f".shards-{place.name}")
    with ranks.holding(sole_writer(path)):
        images = job.on_disk(work / ranks.first(job.identity), ranks)
        if ranks.is_main:
            with atomic(path) as partial:
                write(partial, images, job)
            shutil.rmtree(work)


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
    return _write_folder if is_folder_name(path, (".png", ".npz")) else _write_grid


def _write_grid(path: Path, images: Images, job: SamplingJob) -> None:
    tiles = [images[index] for index in range(len(job.labels))]
    grid = conditioned_grid(tiles, job.given) if job.given else class_grid(tiles, job.labels)
    grid.save(stream := BytesIO(), "PNG")
    path.write_bytes(with_png_marker(stream.getvalue()))


def _write_folder(path: Path, images: Images, job: SamplingJob) -> None:
    """What each was given goes in metadata.jsonl, and never into a file's name."""
    path.mkdir()
    (path / OUR_MARK).touch()
    rows = []
    for index, label in enumerate(job.labels):
        to_picture(images[index]).save(path / (name := f"{index:06d}_class{label}.png"))
        if given := job.given and job.given.texts(index) | job.given.files(index):
            rows.append({**given, "file_name": name})
    if rows:
        write_rows(path / "metadata.jsonl", rows)


def _write_npz(path: Path, images: Images, job: SamplingJob) -> None:
    """Shuffled, since the Inception score of a set in class order is far too low.

    Samples of given inputs stay in the order of those.
    """
    labels = job.labels
    order = np.arange(len(labels)) if job.given else shuffled(len(labels), 0)
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = OUR_MARK.encode()
        with archive.open("arr_0.npy", "w", force_zip64=True) as stream:
            write_npy_header(stream, len(labels), images[0].shape)
            for index in order:
                stream.write(images[index].tobytes())
        with archive.open("arr_1.npy", "w") as stream:
            np.save(stream, np.array(labels, np.int64)[order])
