"""Starting a command once for each local device, with the environment that torchrun would give.

torchrun itself would kill a rank that takes long to save, and hide the ranks' exit status.
"""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
STOPPED = 75  # the exit status of a run that saved and stopped early: EX_TEMPFAIL, "try again"
LAUNCHED = "ARCHSPEC_LAUNCHED"  # in the environment of the ranks that `launch` starts

_SECONDS_TO_FOLLOW = 20  # for the other ranks to end by themselves once one has failed


def place_in_job() -> tuple[int, int, int] | None:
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


def launch(arguments: list[str], count: int) -> int:
    """Run `archspec ARGUMENTS` as `count` ranks, pass signals on, and give their exit status."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"OMP_NUM_THREADS": str(max(1, cores() // count)), **os.environ}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    shared |= {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), LAUNCHED: "1"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-P", "-m", "archspec", *arguments],
            env={**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)},
            start_new_session=True,  # or Ctrl-C would reach it twice
            preexec_fn=_die_with_parent,
        )
        for rank in range(count)
    ]

    def pass_on(number: int, frame: object) -> None:
        passed.append(number)
        for rank in ranks:
            rank.send_signal(number)

    passed: list[int] = []
    with handling(STOP_SIGNALS, pass_on):
        status = _outcome(ranks)
    if status < 0 and -status not in passed:
        print(f"a process was killed by signal {-status}", file=sys.stderr)
    status = 128 - status if status < 0 else status
    return STOPPED if status - 128 in passed else status  # whatever it ended resumes


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int, Any], object]) -> Iterator[None]:
    """Only the main thread can handle signals. Under nohup, a hang-up stays ignored."""
    is_main = threading.current_thread() is threading.main_thread()
    heard = [n for n in numbers if (n, signal.getsignal(n)) != (signal.SIGHUP, signal.SIG_IGN)]
    before = {number: signal.signal(number, handler) for number in heard if is_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _outcome(ranks: list[subprocess.Popen[bytes]]) -> int:
    status, deadline = 0, float("inf")
    while time.monotonic() < deadline:
        codes = [rank.poll() for rank in ranks]
        if status in (0, STOPPED) and (failed := [c for c in codes if c not in (None, 0, STOPPED)]):
            status, deadline = failed[0], time.monotonic() + _SECONDS_TO_FOLLOW
        if None not in codes:
            break
        time.sleep(0.05)
    for rank in ranks:
        rank.kill()
    return status or ranks[0].wait()


def ranks_on_node() -> int:
    """That share this process's cores. srun gives each task its own."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def cores() -> int:
    return os.process_cpu_count() or 1


def _die_with_parent() -> None:
    if sys.platform == "linux":
        pr_set_pdeathsig = 1
        ctypes.CDLL(None).prctl(pr_set_pdeathsig, int(signal.SIGKILL))
