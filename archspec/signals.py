"""The signals that ask a command to save and stop."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
STOPPED = 75  # the exit status of a run that saved and stopped early: EX_TEMPFAIL, "try again"


@contextmanager
def signal_handlers(
    numbers: Iterable[int], handler: Callable[[int, Any], object]
) -> Iterator[None]:
    """Only the main thread can handle signals. Under nohup, a hang-up stays ignored."""
    is_main = threading.current_thread() is threading.main_thread()
    heard = [n for n in numbers if (n, signal.getsignal(n)) != (signal.SIGHUP, signal.SIG_IGN)]
    before = {number: signal.signal(number, handler) for number in heard if is_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
