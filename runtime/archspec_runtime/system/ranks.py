"""The processes that work together, one for each device. A single process is a job of one."""

import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from archspec import InputError
from archspec.launch import place_in_job
from archspec.spec.diagnostics import Told, explained
from archspec_runtime.system.devices import pick_device
from archspec_runtime.system.progress import console
from archspec_runtime.system.stopping import Stopped

# Ranks wait for each other on the CPU, where a dead one is noticed at once. A slow one may be
# drawing 50,000 samples, or reading a million images, so that wait has no limit that matters.
_PATIENCE = timedelta(days=30)


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    size: int = 1
    group: Any = None  # on gloo
    around_tasks: Callable[[], AbstractContextManager[None]] = nullcontext

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share(self, span: range) -> range:
        """This rank's part of `span`."""
        return span[len(span) * self.rank // self.size : len(span) * (self.rank + 1) // self.size]

    def summed(self, values: Tensor) -> Tensor:
        """Over all ranks, on the CPU."""
        values = values.cpu()
        if self.size > 1:
            dist.all_reduce(values, group=self.group)
        return values

    def any(self, flag: bool) -> bool:
        """Whether it is set on some rank. It never waits for a GPU."""
        return bool(self.summed(torch.tensor(int(flag))))

    def gathered[T](self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def error(self, message: str) -> InputError:
        """For every rank to raise, and the first to report."""
        return (InputError if self.is_first else Told)(message)

    def agree(self, error: Exception | None) -> None:
        """If any rank has an error or has stopped, all do. A fault of ours keeps its traceback."""
        if self.size == 1 and error:
            raise error
        report = (isinstance(error, Stopped), explained(error) or repr(error)) if error else None
        reports = list(filter(None, self.gathered(report)))
        if any(is_stop for is_stop, _ in reports):
            raise Stopped
        if error and not isinstance(error, InputError | OSError):
            raise error
        if reports:
            raise self.error(reports[0][1])

    def each[T](self, task: Callable[[], T]) -> T:
        """Run `task` on every rank. If it fails on one, it fails on all."""
        try:
            with self.around_tasks():
                result = task()
        except Exception as error:
            self.agree(error)
            raise
        self.agree(None)
        return result

    def first[T](self, task: Callable[[], T]) -> T:
        """Run `task` on the first rank, and give all its result or its error."""
        result: Any = self.each(lambda: task() if self.is_first else None)
        return self.gathered(result)[0]

    @contextmanager
    def holding(self, lock: AbstractContextManager[None]) -> Iterator[None]:
        """The first rank holds `lock` for all. If it cannot, all get its error."""
        with ExitStack() as held:
            self.first(lambda: held.enter_context(lock))
            yield


@contextmanager
def joined(device: str = "auto") -> Iterator[Ranks]:
    """Join the job that `--devices`, torchrun or srun started, if there is one."""
    chosen, place = pick_device(device), place_in_job()
    if not place:
        if chosen.index is not None:
            torch.cuda.set_device(chosen)
        yield Ranks(chosen)
        return
    rank, size, local = place
    chosen = _own_device(chosen, local)
    is_ours, console.quiet = not dist.is_initialized(), rank > 0
    if is_ours:
        _find_first_rank()
        backend = "cpu:gloo,cuda:nccl" if chosen.type == "cuda" else "gloo"
        dist.init_process_group(backend, rank=rank, world_size=size)
    try:
        yield Ranks(chosen, rank, size, dist.new_group(backend="gloo", timeout=_PATIENCE))
    except RuntimeError, MemoryError:
        is_ours = False  # this rank is alone in failing, and leaving in good order would wait
        raise
    finally:
        if is_ours:
            dist.destroy_process_group()


def _own_device(device: torch.device, local: int) -> torch.device:
    if device.type == "mps" or device.index is not None:
        raise InputError(f"several ranks cannot share {device}\n  hint: use --device cuda or cpu")
    if device.type == "cpu":
        return device
    count = torch.cuda.device_count()
    if count == 1 and "LOCAL_RANK" not in os.environ:  # srun shows each task its own GPU only
        local = 0
    if local >= count:
        raise InputError(f"rank {local} of this node has no GPU: there are {count}")
    torch.cuda.set_device(local)
    return torch.device("cuda", local)


def _find_first_rank() -> None:
    """torchrun says where it is, and srun does not."""
    if "MASTER_ADDR" not in os.environ and "SLURM_STEP_NODELIST" in os.environ:
        command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        os.environ["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
    job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
    os.environ.setdefault("MASTER_PORT", str(20_000 + (16 * job + step) % 10_000))
