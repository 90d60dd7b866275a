"""Timing several contestants fairly on a machine whose speed drifts."""

import time
from statistics import median
from typing import Any

import torch


def interleaved(tasks: dict[str, Any], rounds: int) -> dict[str, float]:
    """Each task's median seconds. They take turns, after a first round that compiles and warms."""
    seconds: dict[str, list[float]] = {name: [] for name in tasks}
    for _ in range(1 + rounds):
        for name, task in tasks.items():
            start = time.perf_counter()
            task()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(times[1:]) for name, times in seconds.items()}


def report(work: str, seconds: dict[str, float]) -> None:
    """A row for each contestant. The first is the peer."""
    peer = next(iter(seconds.values()))
    for name, own in seconds.items():
        print(f"{work:44} {name:18} {1000 * own:10.1f} ms {peer / own:6.2f}x", flush=True)
