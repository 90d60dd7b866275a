"""When a run is asked to save and stop: by a signal, or by the clock."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from archspec.launch import STOP_SIGNALS, handling


class Stopped(Exception):
    """The run was asked to stop, and has saved a checkpoint to carry on from."""


@contextmanager
def stop_requests(started: float, minutes: float | None) -> Iterator[Callable[[], bool]]:
    """Gives a test to make before each step. A second Ctrl-C interrupts at once.

    Other signals may come twice, from Slurm and from a launcher, so a second one changes nothing.
    """
    deadline = started + 60 * minutes if minutes else math.inf
    asked: list[float] = []
    unheard: list[int] = []

    def request(number: int, frame: object) -> None:
        nonlocal deadline
        deadline, unheard[:] = -math.inf, [number]
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)

    def is_due() -> bool:
        asked[:] = [*asked[-2:], time.monotonic()]
        # The shorter of the last two steps, since a first one compiles.
        step_seconds = min(asked[2] - asked[1], asked[1] - asked[0]) if len(asked) > 2 else 0
        return asked[-1] + step_seconds > deadline

    with handling(STOP_SIGNALS, request):
        yield is_due
    for number in unheard:  # it came in the last step, and is meant for whatever follows too
        signal.raise_signal(number)


def stopping_at_once(message: str) -> AbstractContextManager[None]:
    """For long work that begins just after a save."""

    def stop(number: int, frame: object) -> None:
        raise Stopped(message)

    return handling(STOP_SIGNALS, stop)
