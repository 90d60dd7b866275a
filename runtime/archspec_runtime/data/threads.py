"""Reading many images in order, on every core."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from archspec.launch import cores

A = TypeVar("A")
B = TypeVar("B")

_CHUNK = 64


def threaded(read: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """As `map`, a little ahead. Pillow works without the GIL, so threads will do."""
    remaining = iter(items)
    pending: deque[Future[list[B]]] = deque()
    with ThreadPoolExecutor(cores()) as pool:
        while chunk := list(islice(remaining, _CHUNK)):
            pending.append(pool.submit(list, map(read, chunk)))
            if len(pending) > 2 * cores():
                yield from pending.popleft().result()
        for task in pending:
            yield from task.result()
