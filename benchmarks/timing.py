"""Timing several contestants fairly on a machine whose speed drifts."""

import time
from collections.abc import Mapping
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


def report(work: str, amounts: Mapping[str, float], unit: str = "ms", scale: float = 1000) -> None:
    """A row for each contestant, with the first one's amount over its own. Less is better."""
    peer = next(iter(amounts.values()))
    for name, own in amounts.items():
        print(f"{work:44} {name:18} {scale * own:10.1f} {unit:3} {peer / own:6.2f}x", flush=True)
