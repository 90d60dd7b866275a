"""The SHA-256 of files. One is read again only when its size or its time of change is another."""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from archspec import InputError, Spec
from archspec.files import atomic, cache_folder, locked
from archspec.graph.canonical import digest
from archspec.launch import cores
from archspec.png_marker import has_png_marker
from archspec_runtime.data.array_files import reading
from archspec_runtime.data.file_stats import statuses
from archspec_runtime.data.threads import threaded
from archspec_runtime.system.progress import progress

# For each file: what stands for its state on the disk, its hash, and whether archspec drew it.
SCAN = np.dtype([("stamp", "u8"), ("sha256", "V32"), ("is_ours", "?")])
Names = NDArray[np.bytes_]  # of files: far smaller than a list
_SETTLED_NS = 2 * 10**9  # a clock may tick this slowly, and so miss a second change
_SMALL = 2**14  # bytes: below this, threads only get in each other's way
_BLOCK = 2**22
_PART = 4096  # files at a time: fresh memory for a million costs more than the work on them


def file_hash(path: Path) -> str:
    return bytes(hash_files(path.parent, as_bytes([path.name]), path.name)["sha256"][0]).hex()


def folder_hash(folder: Path) -> str:
    """Of the files right inside it, but for hidden ones and notes. Empty if there are none."""
    files = sorted(path for path in folder.glob("[!.]*") if path.is_file() and path.suffix != ".md")
    return digest([(path.name, file_hash(path)) for path in files]) if files else ""


def combined(hashes: NDArray[np.void]) -> str:
    content = hashlib.sha256()
    for first in range(0, len(hashes), _PART):
        content.update(hashes[first : first + _PART].tobytes())
    return content.hexdigest()


def as_bytes(names: Sequence[str]) -> Names:
    parts = ("\0".join(part) for part in batched(names or [""], _PART, strict=False))
    return np.concatenate([os.fsencode(part).split(b"\0") for part in parts])


def hash_files(root: Path, names: Names, group: str) -> NDArray[np.void]:
    """An entry of SCAN for each file. `group` names this list among those of its folder."""
    start = os.fsencode(root) + b"/"
    now, sizes = stamps(root, names)
    with cached("hashes", root, group) as memo:
        found, is_known = _load_cached_hashes(memo, now)
        missing = np.flatnonzero(~is_known)
        is_long = len(missing) > 10_000 or int(sizes[missing].sum()) > 2**31
        mapped = threaded if sizes[missing].sum() > _SMALL * len(missing) else map
        scans = mapped(_scan, (start + names[index] for index in missing.tolist()))
        hashes, are_ours = found["sha256"], found["is_ours"]
        try:
            with progress("reading new files once", len(missing), is_shown=is_long) as update:
                for count, (index, scan) in enumerate(zip(missing.tolist(), scans, strict=True)):
                    hashes[index], are_ours[index] = scan
                    is_known[index] = True
                    if count % 256 == 0:
                        update(count, "")
        finally:  # so that a stop loses none of it
            if len(missing):
                with suppress(OSError), atomic(memo) as partial, partial.open("wb") as stream:
                    np.savez(stream, found[is_known & (found["stamp"] != 0)])
    return found


def stamps(root: Path, names: Names) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """A number that any change to the file changes, or 0 if it is too soon to tell; and sizes."""
    settled = time.time_ns() - _SETTLED_NS
    values = np.frombuffer(statuses(os.fsencode(root), names, cores()), np.uint64)
    inodes, sizes, times = values.reshape(-1, 3).T
    mixed = (inodes * np.uint64(0x9E3779B97F4A7C15) + sizes) * np.uint64(0xD1B54A32D192ED03) + times
    return np.where((times > 0) & (times < settled), mixed, 0), sizes


@contextmanager
def cached(kind: str, source: Path, group: str = "") -> Iterator[Path]:
    """A place for what follows from `source`. One process has it at a time, and does the work."""
    name = hashlib.sha256(os.fsencode(source.resolve() / group)).hexdigest()[:32]
    with ExitStack() as held:
        with suppress(OSError):  # a cache that cannot be written only costs time
            held.enter_context(locked(cache_folder(kind) / f"{name}.lock"))
        yield cache_folder(kind) / name


def _load_cached_hashes(
    memo: Path, now: NDArray[np.uint64]
) -> tuple[NDArray[np.void], NDArray[np.bool_]]:
    """An entry of SCAN for each stamp, and which of them are remembered."""
    known = np.zeros(0, SCAN)
    with suppress(InputError, OSError), reading(memo), np.load(memo) as archive:
        known = archive["arr_0"]
    if np.array_equal(known["stamp"], now):
        return known, np.ones(len(now), bool)
    found = np.zeros(len(now), SCAN)
    found["stamp"] = now
    if not len(known):
        return found, np.zeros(len(now), bool)
    order = np.argsort(known["stamp"])
    near = order[np.searchsorted(known["stamp"][order], now) % len(known)]
    is_known = known["stamp"][near] == now
    found[is_known] = known[near[is_known]]
    return found, is_known


def _scan(path: bytes) -> tuple[bytes, bool]:
    """A file that cannot be opened is reported by whoever reads it, or is skipped."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError, PermissionError:
        return bytes(32), False
    try:
        content = hashlib.sha256(head := os.read(descriptor, 2**16))
        while len(head) == 2**16 and (block := os.read(descriptor, _BLOCK)):
            content.update(block)
    finally:
        os.close(descriptor)
    return content.digest(), has_png_marker(head)


def encoder_hashes(spec: Spec) -> dict[str, str]:
    """Of its text encoders that are folders, by their paths."""
    names = [origin.encoder for origin in spec.graph.origins.values() if origin.encoder]
    return {name: found for name in names if (found := folder_hash(Path(name).expanduser()))}
