"""The processes that work together, one for each device. A single process is a job of one."""

import atexit
import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from archspec import InputError
from archspec.launch import rank_info
from archspec.signals import STOPPED
from archspec.spec.diagnostics import ReportedElsewhere, error_message
from archspec_runtime.system.devices import pick_device
from archspec_runtime.system.progress import console
from archspec_runtime.system.stopping import Stopped
from archspec_runtime.system.watchdog import (
    GRACE_SECONDS,
    Failure,
    Watchdog,
    connect_peers,
    exit_now,
)

# Ranks wait for each other on the CPU, where a dead one is noticed at once. A slow one may be
# drawing 50,000 samples, or reading a million images, so that wait has no limit that matters.
_PATIENCE = timedelta(days=30)
_SECONDS_TO_JOIN = 300  # nodes that read Python's files from a cold disk start minutes apart
_SHOW_ALL_GPUS = "give srun --gpus-per-node in place of --gpus-per-task, or add --gpu-bind=none"


class JobError(InputError):
    """An error that all ranks raise together, on the rank that reports it."""


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1
    group: Any = None  # on gloo
    around_tasks: Callable[[], AbstractContextManager[None]] = nullcontext
    outlives_errors: bool = False  # the job goes on after one, so a failed rank waits for the rest
    is_gpu_isolated: bool = False  # this rank cannot see the GPUs of the others on its node
    watchdog: Watchdog | None = None

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def share(self, span: range) -> range:
        """This rank's part of `span`."""
        return span[len(span) * self.rank // self.size : len(span) * (self.rank + 1) // self.size]

    def all_reduce(self, values: Tensor) -> Tensor:
        """Over all ranks, on the CPU."""
        values = values.cpu()
        if self.size > 1:
            dist.all_reduce(values, group=self.group)
        return values

    def any(self, flag: bool) -> bool:
        """Whether it is set on some rank. It never waits for a GPU."""
        return bool(self.all_reduce(torch.tensor(int(flag))))

    def all_gather[T](self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def error(self, message: str) -> InputError:
        """For every rank to raise, and the first to report."""
        return (JobError if self.is_main else ReportedElsewhere)(message)

    def is_shared(self, error: BaseException) -> bool:
        """Whether all ranks have it, and so are still in step."""
        return self.size == 1 or isinstance(error, JobError | ReportedElsewhere)

    def reports(self, error: Exception) -> bool:
        """Whether it is for this rank to record, and no mere result of another's failure."""
        if self.is_shared(error):
            return self.is_main
        return not (self.watchdog and self.watchdog.cause(error))

    def raise_on_all(self, error: Exception | None) -> None:
        """If any rank has an error or has stopped, all do. A fault of ours keeps its traceback."""
        if self.size == 1:
            if error:
                raise error
            return
        count = torch.tensor(int(error is not None))
        counting = dist.all_reduce(count, group=self.group, async_op=True)
        if error and not isinstance(error, Stopped) and not self.outlives_errors:
            deadline = time.monotonic() + GRACE_SECONDS
            while not counting.is_completed():
                if time.monotonic() > deadline:  # the others may have hours of their task left
                    raise error
                time.sleep(0.005)
        counting.wait()
        if not count:
            return
        report = (
            (isinstance(error, Stopped), error_message(error) or repr(error)) if error else None
        )
        reports = list(filter(None, self.all_gather(report)))
        if any(is_stop for is_stop, _ in reports):
            raise Stopped
        if error and not isinstance(error, InputError | OSError):
            raise error
        raise self.error(reports[0][1])

    def check_gpus_connect(self) -> None:
        """Before NCCL's first use, which fails between GPUs that are hidden from each other."""
        if self.any(self.is_gpu_isolated):
            problem = "each task sees only one GPU, so NCCL cannot reach the others on its node"
            raise self.error(f"{problem}\n  hint: {_SHOW_ALL_GPUS}")

    def each[T](self, task: Callable[[], T]) -> T:
        """Run `task` on every rank. If it fails on one, it fails on all."""
        try:
            with self.around_tasks():
                result = task()
        except Exception as error:
            self.raise_on_all(error)
            raise
        self.raise_on_all(None)
        return result

    def first[T](self, task: Callable[[], T]) -> T:
        """Run `task` on the first rank, and give all its result or its error."""
        result: Any = self.each(lambda: task() if self.is_main else None)
        return self.all_gather(result)[0]

    @contextmanager
    def holding(self, lock: AbstractContextManager[None]) -> Iterator[None]:
        """The first rank holds `lock` for all. If it cannot, all get its error."""
        with ExitStack() as held:
            self.first(lambda: held.enter_context(lock))
            yield


@contextmanager
def process_group(device: str = "auto") -> Iterator[Ranks]:
    """Join the job that `--devices`, torchrun or srun started, if there is one."""
    if not (place := rank_info()):
        chosen = pick_device(device)
        if chosen.index is not None:
            torch.cuda.set_device(chosen)
        yield Ranks(chosen)
        return
    rank, size, local = place
    is_ours, console.quiet = not dist.is_initialized(), rank > 0
    atexit.unregister(exit_now)  # a script may try again after a failure
    with _in_time_to_join():
        if is_ours:
            _find_first_rank()
            has_gpus = device != "cpu" and torch.cuda.is_available()
            backend = "cpu:gloo,cuda:nccl" if has_gpus else "gloo"
            dist.init_process_group(backend, rank=rank, world_size=size)
        group = dist.new_group(backend="gloo", timeout=_PATIENCE)
        ranks = Ranks(torch.device("cpu"), rank, size, group)
        peers = connect_peers(rank, size, lambda value: ranks.all_gather(value)[0])
    watchdog = Watchdog(rank, peers, is_first_on_node=local == 0)
    try:
        chosen = ranks.each(lambda: _own_device(pick_device(device), local))
        is_isolated = chosen.index not in (None, local)
        yield replace(ranks, device=chosen, is_gpu_isolated=is_isolated, watchdog=watchdog)
    except BaseException as error:
        if ranks.is_shared(error):
            raise
        cause = watchdog.cause(error)
        watchdog.report(failure := cause or _failure(rank, error))
        if cause or not isinstance(error, Stopped):
            is_ours = False  # leaving in good order would wait for the others
            atexit.register(exit_now, failure.status)
        if not cause:
            raise
        if cause.status == STOPPED:
            raise Stopped from None
        raise (InputError if watchdog.should_print(cause) else ReportedElsewhere)(
            cause.message
        ) from None
    finally:
        if is_ours:
            dist.destroy_process_group()
        watchdog.leave()


@contextmanager
def _in_time_to_join() -> Iterator[None]:
    """A rank that fails before it joins can tell no one."""
    message = f"not all ranks have joined in {_SECONDS_TO_JOIN} s: see the logs of the other nodes"
    timer = threading.Timer(_SECONDS_TO_JOIN, exit_now, (1, message))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _failure(rank: int, error: BaseException) -> Failure:
    text = error_message(error) if isinstance(error, InputError | OSError) else repr(error)
    code = 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        code = error.code or 1
    return Failure(rank, f"rank {rank}, on {socket.gethostname()}, failed: {text}", code)


def _own_device(device: torch.device, local: int) -> torch.device:
    if device.type == "mps" or device.index is not None:
        raise InputError(f"several ranks cannot share {device}\n  hint: use --device cuda or cpu")
    if device.type == "cpu":
        return device
    count, is_srun = torch.cuda.device_count(), "LOCAL_RANK" not in os.environ
    if count == 1 and is_srun:  # it may show each task its own GPU only
        local = 0
    if local >= count:
        hint = f"\n  hint: {_SHOW_ALL_GPUS}" if is_srun else ""
        raise InputError(f"rank {local} of this node has no GPU: there are {count}{hint}")
    torch.cuda.set_device(local)
    return torch.device("cuda", local)


def _find_first_rank() -> None:
    """torchrun says where it is, and srun does not."""
    if "MASTER_ADDR" not in os.environ and "SLURM_STEP_NODELIST" in os.environ:
        command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
    job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    os.environ.setdefault("MASTER_PORT", str(20_000 + (16 * job + step) % 10_000))
