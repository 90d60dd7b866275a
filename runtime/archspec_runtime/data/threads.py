"""Reading many images in order, on every core."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from archspec.launch import cores

_CHUNK = 64


def threaded[A, B](read: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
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
