"""The SHA-256 of files. One is read again only when its size or its time of change is another."""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from archspec import InputError
from archspec.files import atomic, cache_folder, locked
from archspec.launch import cores
from archspec.outputs import is_signed
from archspec_runtime.data.array_files import reading
from archspec_runtime.data.status import statuses
from archspec_runtime.data.threads import threaded
from archspec_runtime.progress import progress

# For each file: what stands for its state on the disk, its hash, and whether archspec drew it.
SCAN = np.dtype([("stamp", "u8"), ("sha256", "V32"), ("is_ours", "?")])
_SETTLED_NS = 2 * 10**9  # a clock may tick this slowly, and so miss a second change
_SMALL = 2**14  # bytes: below this, threads only get in each other's way
_BLOCK = 2**22


def file_hash(path: Path) -> str:
    return bytes(scanned(path.parent, [os.fsencode(path.name)], path.name)["sha256"][0]).hex()


def combined(hashes: NDArray[np.void]) -> str:
    return hashlib.sha256(hashes.tobytes()).hexdigest()


def as_bytes(names: Sequence[str]) -> list[bytes]:
    return os.fsencode("\0".join(names)).split(b"\0")


def scanned(root: Path, names: Sequence[bytes], group: str) -> NDArray[np.void]:
    """An entry of SCAN for each file. `group` names this list among those of its folder."""
    start = os.fsencode(root) + b"/"
    found = np.zeros(len(names), SCAN)
    found["stamp"], sizes = stamps(root, names)
    with cached("hashes", root, group) as memo:
        missing = np.flatnonzero(~_recall(memo, found))
        is_long = len(missing) > 10_000 or int(sizes[missing].sum()) > 2**31
        mapped = threaded if sizes[missing].sum() > _SMALL * len(missing) else map
        scans = mapped(_scan, (start + names[index] for index in missing.tolist()))
        is_known = np.ones(len(names), bool)
        is_known[missing], hashes, are_ours = False, found["sha256"], found["is_ours"]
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


def stamps(root: Path, names: Sequence[bytes]) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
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


def _recall(memo: Path, found: NDArray[np.void]) -> NDArray[np.bool_]:
    """Fill in what is remembered, and say which."""
    known = np.zeros(0, SCAN)
    with suppress(InputError, OSError), reading(memo), np.load(memo) as archive:
        known = archive["arr_0"]
    if not len(known):
        return np.zeros(len(found), bool)
    if np.array_equal(known["stamp"], found["stamp"]):
        found[:] = known
        return np.ones(len(found), bool)
    order = np.argsort(known["stamp"])
    near = order[np.searchsorted(known["stamp"][order], found["stamp"]) % len(known)]
    is_known = known["stamp"][near] == found["stamp"]
    found[is_known] = known[near[is_known]]
    return is_known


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
    return content.digest(), is_signed(head)
