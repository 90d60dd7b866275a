"""Hashes of whole files, which are read again only when a name, a size or a time has changed."""

import hashlib
import re
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path

lazy import xxhash

from archspec.files import cache_folder, file_hash, locked, write_text
from archspec_runtime.data.threads import threaded
from archspec_runtime.progress import progress


def files_hash(files: list[Path]) -> str:
    def of_content() -> str:
        content = hashlib.sha256()
        with progress("hashing", len(files)) if len(files) > 10_000 else nullcontext() as update:
            for count, checksum in enumerate(threaded(file_hash, files), 1):
                content.update(bytes.fromhex(checksum))
                if update:
                    update(count, "")
        return content.hexdigest()

    return _remembered("sha256", files, of_content) if files else ""


def file_checksum(path: Path) -> str:
    """XXH3, which keeps up with any disk."""

    def of_content() -> str:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()

    return _remembered("xxh3", [path], of_content)


def _remembered(kind: str, files: list[Path], compute: Callable[[], str]) -> str:
    seen = hashlib.sha256(kind.encode())
    for path in files:
        status = path.stat()
        seen.update(ascii((path.name, status.st_ino, status.st_size, status.st_ctime_ns)).encode())
    memo = cache_folder("hashes") / seen.hexdigest()
    with ExitStack() as held:
        with suppress(OSError):  # a cache that cannot be written only costs time
            held.enter_context(locked(memo.with_suffix(".lock")))
            if whole := re.fullmatch(rb"([0-9a-f]+)\n", memo.read_bytes()):
                return whole[1].decode()
        found = compute()
        with suppress(OSError):
            write_text(memo, f"{found}\n")
        return found
