"""Training examples by position.

A run reads one endless sequence of examples. The one at each position, with its flip, time, noise
and label dropout, follows from the seed alone, so a run can resume anywhere and be cut into batches
of any size.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import batched

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from archspec import InputError, Spec
from archspec.spec.recipe import Train
from archspec_runtime.data.dataset import Dataset, Pixels, spot_checks
from archspec_runtime.system.progress import say
from archspec_runtime.system.seeds import Stream, gaussian, shuffled, uniform, word, words

_MOST_SKIPPED = 20
_BATCHES_AHEAD = 2
_MOST_IN_A_TASK = 32  # images: a run that stops waits for the tasks that have begun


@dataclass(frozen=True)
class Batch:
    x: Tensor  # in [-1, 1]
    y: Tensor  # the null label where it was dropped
    t: Tensor
    noise: Tensor

    def __len__(self) -> int:
        return len(self.x)

    def parts(self, count: int) -> Iterator[Batch]:
        return map(
            Batch,
            *(x.tensor_split(count) for x in (self.x, self.y, self.t, self.noise)),
            strict=True,
        )


class Unreadable(InputError):
    def __init__(self, message: str, index: int | None = None) -> None:
        super().__init__(message)
        self.index = index


@dataclass(frozen=True)
class Loaded:
    positions: range
    pixels: Tensor  # uint8, channels last
    indices: list[int]  # in the data set


class Examples:
    def __init__(self, dataset: Dataset, spec: Spec, recipe: Train | None = None) -> None:
        self.dataset, self.image, self.classes = dataset, spec.image, spec.classes
        self.recipe = recipe or spec.train
        self.flip = dataset.may_flip if self.recipe.flip == "auto" else self.recipe.flip

    def try_some(self) -> None:
        for index in spot_checks(len(self.dataset)):
            self.read(index)

    def index_at(self, position: int) -> int:
        epoch, place = divmod(position, len(self.dataset))
        return int(_order(self.recipe.seed, len(self.dataset), epoch)[place])

    def read(self, index: int) -> tuple[int, Pixels]:
        """An image, or with `skip_unreadable` the next one that can be read; and which it is."""
        for other in range(index, index + _MOST_SKIPPED):
            other %= len(self.dataset)
            try:
                return other, self.dataset.pixels(other, self.image)
            except InputError as error:
                if not self.recipe.skip_unreadable:
                    hint = "replace it under the same name, or --set train.skip_unreadable=true"
                    raise Unreadable(f"{error}\n  hint: {hint}", other) from None
                say(f"Skipping {error}")
        raise InputError(f"{_MOST_SKIPPED} images in a row cannot be read")

    def batches(
        self, spans: Iterable[range], device: torch.device, workers: int = 0
    ) -> Generator[Batch]:
        for loaded in self.loaded(spans, workers, is_pinned=device.type == "cuda"):
            yield self._batch(loaded, device)

    def loaded(
        self, spans: Iterable[range], workers: int = 0, is_pinned: bool = False
    ) -> Generator[Loaded]:
        """With `workers`, that many threads read ahead: decoding and reading release the GIL."""
        pool, shape = ThreadPoolExecutor(workers or 1), self.image
        ahead: deque[tuple[Loaded, list[Callable[[], None]]]] = deque()

        def finished() -> Loaded:
            loaded, parts = ahead.popleft()
            for finish in parts:
                finish()
            return loaded

        try:
            for span in spans:
                size = len(span), shape.height, shape.width, shape.channels
                pixels = torch.empty(size, dtype=torch.uint8, pin_memory=is_pinned)
                loaded = Loaded(span, pixels, list(map(self.index_at, span)))
                each = min(math.ceil(len(span) / (workers or 1)), _MOST_IN_A_TASK)
                rows = batched(range(len(span)), each, strict=False)
                parts = [partial(self._fill, loaded, part) for part in rows]
                ahead.append((loaded, [pool.submit(p).result if workers else p for p in parts]))
                if len(ahead) > (_BATCHES_AHEAD if workers else 0):
                    yield finished()
            while ahead:
                yield finished()
        finally:
            pool.shutdown(cancel_futures=True)

    def _fill(self, loaded: Loaded, rows: Iterable[int]) -> None:
        pixels = loaded.pixels.numpy()
        for row in rows:
            loaded.indices[row], pixels[row] = self.read(loaded.indices[row])

    def _batch(self, loaded: Loaded, device: torch.device) -> Batch:
        recipe = self.recipe
        bits = words(recipe.seed, Stream.EXAMPLES, loaded.positions)
        for_time, for_label, for_flip = uniform(bits[:, :3]).T
        unlabelled = (for_label < recipe.label_dropout) | (self.classes == 0)
        y = torch.tensor(np.where(unlabelled, self.classes, self.dataset.labels[loaded.indices]))
        logits = recipe.time_mean + recipe.time_std * torch.special.ndtri(torch.tensor(for_time))
        t, flips = logits.sigmoid().float(), torch.tensor(for_flip < 0.5)
        pixels, flips, y, t = _sent([loaded.pixels, flips, y, t], device)
        x = pixels.permute(0, 3, 1, 2).contiguous() / 127.5 - 1
        if self.flip:  # not in a worker, where it would take most of the time
            x = torch.where(flips.view(-1, 1, 1, 1), x.flip(-1), x)
        noise = gaussian(bits[:, 3].tolist(), x.shape[1:], device)
        return Batch(x, y, t, recipe.noise_scale * noise)


def _sent(tensors: Iterable[Tensor], device: torch.device) -> list[Tensor]:
    """A GPU takes them on a stream of their own, while it is still busy with the last step."""
    if device.type != "cuda":
        return [tensor.to(device) for tensor in tensors]
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    with torch.cuda.stream(side):
        copies = [tensor.pin_memory().to(device, non_blocking=True) for tensor in tensors]
    main.wait_stream(side)
    for copy in copies:
        copy.record_stream(main)  # or its memory could be handed out again too soon
    return copies


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@lru_cache(maxsize=2)
def _order(seed: int, count: int, epoch: int) -> NDArray[np.int64]:
    return shuffled(count, word(seed, Stream.ORDER, epoch))
