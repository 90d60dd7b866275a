"""What the file system says of many files.

Each call is too short for threads, which would wait for the GIL, and torch's autograd fails once a
process has had a second interpreter. So a long list is shared among runs of this file as a script.
"""

import os
import sys
from array import array
lazy import math
lazy import subprocess
lazy from collections.abc import Sequence
lazy from concurrent.futures import ThreadPoolExecutor

lazy import numpy as np
lazy from numpy.typing import NDArray

_CHUNK = 100_000  # files, which take ten times as long as Python takes to start


def statuses(root: bytes, names: NDArray[np.bytes_], workers: int) -> bytes:
    """Three 64-bit numbers for each: its inode, size and time of change, or else zeros."""
    if len(names) <= _CHUNK or workers == 1:
        return _statuses(root, names.tolist())

    def from_script(part: NDArray[np.bytes_]) -> bytes:
        command = sys.executable, "-I", "-S", __file__, root
        chunk = b"\0".join(part.tolist())
        return subprocess.check_output(command, input=chunk, process_group=0)  # out of signals' way

    rounds = math.ceil(len(names) / (_CHUNK * workers))
    with ThreadPoolExecutor(workers) as pool:
        return b"".join(pool.map(from_script, np.array_split(names, rounds * workers)))


def _statuses(root: bytes, names: Sequence[bytes]) -> bytes:
    values, folder = array("Q"), os.open(root, os.O_RDONLY)
    for name in names:
        try:
            found = os.stat(name, dir_fd=folder)
            values.fromlist([found.st_ino, found.st_size, found.st_ctime_ns])
        except OSError:  # whoever reads the file reports it
            values.fromlist([0, 0, 0])
    os.close(folder)
    return values.tobytes()


if __name__ == "__main__":
    listed = sys.stdin.buffer.read().split(b"\0")
    sys.stdout.buffer.write(_statuses(os.fsencode(sys.argv[1]), listed))
