"""When a run is asked to save and stop: by a signal, or by the clock."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from archspec.signals import STOP_SIGNALS, STOPPED, signal_handlers


class Stopped(SystemExit, Exception):
    """The run was asked to stop, and has saved a checkpoint to carry on from.

    A script that does not catch it exits with status 75, as the command does.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(message)
        self.code = STOPPED


class StopRequest:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline  # on the monotonic clock
        self.signal: int | None = None
        self._asked: list[float] = []
        self._interrupts = False

    def is_due(self) -> bool:
        """To be asked before each step: whether that step should not begin."""
        asked = self._asked = [*self._asked[-2:], time.monotonic()]
        # The shorter of the last two steps, since a first one compiles.
        step_seconds = min(asked[2] - asked[1], asked[1] - asked[0]) if len(asked) > 2 else 0
        return self.signal is not None or asked[-1] + step_seconds > self.deadline

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """For long work that begins just after a save: a request raises Stopped inside it."""
        left, main = self.deadline - time.monotonic(), threading.main_thread()
        alarm = threading.Timer(left, signal.pthread_kill, (main.ident, signal.SIGUSR1))
        alarm.daemon = True
        try:
            self._interrupts = True
            if self.signal is not None or left <= 0:
                raise Stopped
            if left < threading.TIMEOUT_MAX and threading.current_thread() is main:
                alarm.start()
            yield
        finally:
            self._interrupts = False
            alarm.cancel()
            if alarm.is_alive():
                alarm.join()
            if self.signal is not None:  # a library may have caught it, or raised another for it
                raise Stopped from None

    def on_signal(self, number: int, frame: object) -> None:
        """A second Ctrl-C interrupts at once. Others may come from both Slurm and a launcher."""
        self.signal = number
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)
        if self._interrupts:
            self._interrupts = False
            raise Stopped


@contextmanager
def stop_requests(started: float, minutes: float | None) -> Iterator[StopRequest]:
    request = StopRequest(started + 60 * minutes if minutes else math.inf)
    with signal_handlers(STOP_SIGNALS, request.on_signal):
        yield request
    if request.signal is not None:  # it came at the very end, and is meant for what follows too
        raise Stopped
