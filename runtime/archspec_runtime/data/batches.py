"""Training examples by position.

A run reads one endless sequence of examples. The one at each position, with its flip, time, noise
and label dropout, follows from the seed alone, so a run can resume anywhere and be cut into batches
of any size.
"""

import signal
import sys
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils import data

from archspec import InputError, Spec
from archspec.launch import STOP_SIGNALS
from archspec.spec.recipe import Train
from archspec_runtime.data.dataset import Dataset, Pixels
from archspec_runtime.seeds import Stream, gaussian, shuffled, uniform, word, words

_MOST_SKIPPED = 20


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


# uint8 pixels, which of them to flip, y, t, and the noise's seeds
Loaded = tuple[Tensor, Tensor, Tensor, Tensor, list[int]]


class Examples(data.Dataset[Loaded | InputError]):
    """Indexed by a range of positions."""

    def __init__(self, dataset: Dataset, spec: Spec, recipe: Train | None = None) -> None:
        self.dataset, self.image, self.classes = dataset, spec.image, spec.classes
        self.recipe = recipe or spec.train
        self.flip = dataset.may_flip if self.recipe.flip == "auto" else self.recipe.flip

    def __getitem__(self, positions: range) -> Loaded | InputError:
        recipe = self.recipe
        bits = words(recipe.seed, Stream.EXAMPLES, positions)
        for_time, for_label, for_flip = uniform(bits[:, :3]).T
        try:
            found = [self.read(self.index_at(position)) for position in positions]
        except InputError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback
        indices, pixels = [index for index, _ in found], np.stack([image for _, image in found])
        unlabelled = (for_label < recipe.label_dropout) | (self.classes == 0)
        labels = np.where(unlabelled, self.classes, self.dataset.labels[indices])
        logits = recipe.time_mean + recipe.time_std * torch.special.ndtri(torch.tensor(for_time))
        t = logits.sigmoid().float()
        flips = torch.from_numpy(for_flip < 0.5)
        return torch.from_numpy(pixels), flips, torch.from_numpy(labels), t, bits[:, 3].tolist()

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
                    raise InputError(f"{error}\n  hint: {hint}") from None
                print(f"Skipping {error}", file=sys.stderr)
        raise InputError(f"{_MOST_SKIPPED} images in a row cannot be read")

    def batches(
        self, spans: Iterable[range], device: torch.device, workers: int = 0
    ) -> Generator[Batch]:
        loader = data.DataLoader(
            self,
            batch_size=None,
            sampler=spans,
            num_workers=workers,
            pin_memory=device.type == "cuda",
            worker_init_fn=_leave_signals_to_parent,
            generator=torch.Generator(),  # or it draws from the global one
        )
        for loaded in _ending_workers(iter(loader)):
            if isinstance(loaded, InputError):
                raise loaded
            pixels, flips, y, t = _sent(loaded[:4], device)
            x = pixels.permute(0, 3, 1, 2).contiguous() / 127.5 - 1
            if self.flip:  # not in a worker, where it would take most of the time
                x = torch.where(flips.view(-1, 1, 1, 1), x.flip(-1), x)
            yield Batch(x, y, t, self.recipe.noise_scale * gaussian(loaded[4], x.shape[1:], device))


def _ending_workers(loader: Any) -> Iterator[Any]:
    """They ignore the SIGTERM by which torch would end them at exit, and then wait for ever."""
    try:
        yield from loader
    finally:
        if hasattr(loader, "_shutdown_workers"):
            loader._shutdown_workers()


def _sent(tensors: Iterable[Tensor], device: torch.device) -> list[Tensor]:
    """A GPU takes them on a stream of their own, while it is still busy with the last step."""
    if device.type != "cuda":
        return [tensor.to(device) for tensor in tensors]
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    with torch.cuda.stream(side):
        copies = [tensor.to(device, non_blocking=True) for tensor in tensors]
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


def _leave_signals_to_parent(worker: int) -> None:
    """Ctrl-C and Slurm signal every process, and the trainer needs this step's batch to stop."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
