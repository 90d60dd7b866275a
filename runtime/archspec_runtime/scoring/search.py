"""Finding the best guidance scale in few evaluations."""

import math
from collections.abc import Callable
from functools import cache

_STEP = 0.1


def best_scale(loss: Callable[[float], float], low: float, high: float) -> float:
    """Fibonacci search on a grid from `low` to `high`, for a loss with a single minimum."""
    count = math.ceil((high - low) / _STEP - 1e-9)
    scales = [*(round(low + _STEP * index, 6) for index in range(count)), high]

    @cache
    def at(index: int) -> float:
        return loss(scales[index]) if index < len(scales) else math.inf

    short, long = 1, 2
    while short + long <= len(scales):
        short, long = long, short + long
    before = -1  # the best is one of the `short + long - 1` points after this one
    while short < long:
        if at(before + long) < at(before + short):
            before += short
        short, long = long - short, short
    return scales[before + 1]
