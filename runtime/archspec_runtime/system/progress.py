"""What the runtime tells people, on standard error: a bar in a terminal, plain lines in a log."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SECONDS_BETWEEN_LINES = 15


class _Console(Console):
    def _write_buffer(self) -> None:
        """Work goes on without its reader, as when a `tee` or the terminal ends before a save."""
        try:
            super()._write_buffer()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


console = _Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    console.print(text.encode(errors="backslashreplace").decode())  # a path may not be UTF-8


@contextmanager
def progress(
    title: str, total: int | None, done: int = 0, is_shown: bool = True
) -> Iterator[Callable[[int, str], None]]:
    """Gives `update(done, status)`."""
    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
    left = TimeRemainingColumn(elapsed_when_finished=True)
    bar = Progress(*columns, left, console=console, refresh_per_second=2)
    task = bar.add_task("", total=total, completed=done)
    last_line = time.monotonic()

    def update(done: int, status: str = "") -> None:
        nonlocal last_line
        bar.update(task, completed=done, description=status)
        is_due = time.monotonic() - last_line > _SECONDS_BETWEEN_LINES or (status and done == total)
        if is_due and is_shown and not console.is_terminal:
            last_line, seconds = time.monotonic(), bar.tasks[0].time_remaining
            time_left = f"{timedelta(seconds=round(seconds))} left" if seconds else ""
            count = f"{title} {done}/{total}" if total else f"{title} {done}"
            say("  ".join(filter(None, [count, status, time_left])))

    with bar if is_shown and console.is_terminal and not console.quiet else nullcontext():
        yield update
