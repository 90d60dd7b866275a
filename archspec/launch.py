"""Starting a command once for each local device, with the environment that torchrun would give.

torchrun itself would kill a rank that takes long to save, and hide the ranks' exit status.
"""

import ctypes
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from archspec.signals import STOP_SIGNALS, STOPPED, signal_handlers

LAUNCHED = "ARCHSPEC_LAUNCHED"  # in the environment of the ranks that `launch` starts

_SECONDS_TO_FOLLOW = 20  # for the other ranks to end by themselves once one has failed


def rank_info() -> tuple[int, int, int] | None:
    """This process's rank, the number of ranks and its rank on its node, if it is one of many."""
    launchers = [("RANK", "WORLD_SIZE", "LOCAL_RANK")]
    # The shell of `srun --pty` has no other tasks beside it. The tasks that it starts have no tty.
    if not ("SLURM_PTY_PORT" in os.environ and os.isatty(0)):
        launchers.append(("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"))  # not sbatch's
    for names in launchers:
        if all(name in os.environ for name in names):
            rank, size, local = (int(os.environ[name]) for name in names)
            if size > 1:
                return rank, size, local
    return None


class RankProcesses:
    """`archspec ARGUMENTS` as `count` ranks. With a `label`, that begins each line they write."""

    def __init__(
        self, arguments: list[str], count: int, environment: dict[str, str], label: str = ""
    ) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        shared = {"OMP_NUM_THREADS": str(max(1, cores() // count)), **os.environ, **environment}
        shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        shared |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), LAUNCHED: "1"}
        self.ranks = [
            subprocess.Popen(
                [sys.executable, "-P", "-m", "archspec", *arguments],
                env={**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)},
                stderr=subprocess.PIPE if label else None,
                start_new_session=True,  # or Ctrl-C would reach it twice
                preexec_fn=_die_with_parent,
            )
            for rank in range(count)
        ]
        self.readers = [
            threading.Thread(target=_copy_lines, args=(rank.stderr, label), daemon=True)
            for rank in self.ranks
            if label
        ]
        for reader in self.readers:
            reader.start()
        self.passed: set[int] = set()
        self.failure, self.deadline = 0, math.inf

    def send_signal(self, number: int, frame: object = None) -> None:
        self.passed.add(number)
        for rank in self.ranks:
            rank.send_signal(number)

    def poll(self) -> int | None:
        """The exit status of all, once they have ended."""
        codes = [rank.poll() for rank in self.ranks]
        if not self.failure and (failed := [c for c in codes if c and c != STOPPED]):
            self.failure, self.deadline = failed[0], time.monotonic() + _SECONDS_TO_FOLLOW
        if None in codes and time.monotonic() < self.deadline:
            return None
        for rank in self.ranks:
            rank.kill()
        for reader in self.readers:
            reader.join(1)  # a helper that outlives its rank may hold the pipe
        status = self.failure or self.ranks[0].wait()
        if status < 0 and -status not in self.passed:
            print(f"a process was killed by signal {-status}", file=sys.stderr)
        status = 128 - status if status < 0 else status
        return STOPPED if status - 128 in self.passed else status  # whatever it ended resumes


def launch(arguments: list[str], count: int) -> int:
    """Run `archspec ARGUMENTS` as `count` ranks, pass signals on, and give their exit status."""
    job = RankProcesses(arguments, count, {})
    with signal_handlers(STOP_SIGNALS, job.send_signal):
        while (status := job.poll()) is None:
            time.sleep(0.05)
    return status


def _copy_lines(source: IO[bytes], label: str) -> None:
    with source:
        for line in source:
            with suppress(OSError):  # the work goes on without its reader
                sys.stderr.write(f"[{label}] {line.decode(errors='backslashreplace')}")


def ranks_on_node() -> int:
    """That share this process's cores. srun gives each task its own."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def yield_busy_cores(load_file: Path = Path("/proc/loadavg")) -> None:
    """Let torch's threads sleep between ops if other programs want the same cores.

    By default they spin, which is faster on idle cores and many times slower on shared ones.
    OpenMP reads the setting when torch is imported.
    """
    with suppress(OSError):
        last_minute, _, _, running, _ = load_file.read_text().split()
        others = min(float(last_minute), int(running.partition("/")[0]) - 1)
        if others > (os.cpu_count() or 1) - cores() + 0.5:
            os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def cores() -> int:
    return os.process_cpu_count() or 1


def _die_with_parent() -> None:
    if sys.platform == "linux":
        pr_set_pdeathsig = 1
        ctypes.CDLL(None).prctl(pr_set_pdeathsig, int(signal.SIGKILL))
