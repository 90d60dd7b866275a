"""Training examples by position.

A run reads one endless sequence of examples. The one at each position, with its flip, time, noise
and dropout, follows from the seed alone, so a run can resume anywhere and be cut into batches of
any size.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import batched
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from archspec import InputError, Spec
from archspec.spec.recipe import Train
from archspec_runtime.data.columns import columns_of, split_captions
from archspec_runtime.data.dataset import Dataset, Pixels, spot_checks
from archspec_runtime.data.text_cache import text_encoder
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.diffusion.conditions import (
    BOXES,
    Conditions,
    InputSpec,
    derived_condition,
    drop_conditions,
)
from archspec_runtime.diffusion.registry import process_of
from archspec_runtime.system.progress import say
from archspec_runtime.system.seeds import (
    Stream,
    derived_seed,
    gaussian,
    random_bits,
    shuffled,
    uniform,
    uniforms,
)

_MOST_SKIPPED = 20
_BATCHES_AHEAD = 2
_MOST_IN_A_TASK = 32  # images: a run that stops waits for the tasks that have begun


class Unreadable(InputError):
    def __init__(self, message: str, index: int | None = None) -> None:
        super().__init__(message)
        self.index = index


@dataclass(frozen=True)
class Loaded:
    positions: range
    pixels: Tensor  # uint8, channels last
    indices: list[int]  # in the data set
    cells: list[dict[str, Any]]  # of the columns that the model reads


class Examples:
    def __init__(
        self,
        dataset: Dataset,
        spec: Spec,
        recipe: Train | None = None,
        order: NDArray[np.int64] | None = None,
    ) -> None:
        """Without an `order`, each epoch has a random one."""
        self.dataset, self.image, self.order = dataset, spec.image, order
        self.recipe = recipe or spec.train
        self.process = process_of(replace(spec, train=self.recipe))
        self.input_specs, self.columns = (
            self.process.signature.conditions,
            columns_of(spec, dataset),
        )
        self.flip = dataset.may_flip if self.recipe.flip == "auto" else self.recipe.flip
        self.encoder = cache(text_encoder)

    def smoke_test(self, device: torch.device) -> None:
        """Fail now, and not in an hour."""
        for input_spec in (
            input_spec for input_spec in self.input_specs if input_spec.kind in ("text", "vector")
        ):
            column = self.columns[input_spec.name]
            cells = column.subsample()
            tried = " tried" * (len(cells) < len(column))
            if input_spec.kind == "text":
                cells = [text for cell in cells for text in split_captions(cell)]
                self.encoder(input_spec, device).report(cells, f"captions{tried}")
            blank = sum(not (cell if input_spec.kind == "text" else cell.any()) for cell in cells)
            if blank == len(cells):
                raise InputError(
                    f"the column `{column.title}` is empty, so `{input_spec.name}` has no use"
                )
            if blank and input_spec.kind == "vector":
                say(f"{blank:,} of the {len(cells):,} vectors{tried} are missing or zero.")
        for index in spot_checks(len(self.dataset)):
            self.read(index)

    def index_at(self, position: int) -> int:
        if self.order is not None:
            return int(self.order[position])
        epoch, place = divmod(position, len(self.dataset))
        return int(_order(self.recipe.seed, len(self.dataset), epoch)[place])

    def read(self, index: int) -> tuple[int, Pixels, dict[str, Any]]:
        """A row, or with `skip_unreadable` the next one that can be read; and which it is."""
        for other in range(index, index + _MOST_SKIPPED):
            other %= len(self.dataset)
            try:
                cells = {name: column[other] for name, column in self.columns.items()}
                return other, self.dataset.pixels(other, self.image), cells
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
            yield self.batch(loaded, device)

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
                loaded = Loaded(span, pixels, list(map(self.index_at, span)), [{}] * len(span))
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
            loaded.indices[row], pixels[row], loaded.cells[row] = self.read(loaded.indices[row])

    def batch(self, loaded: Loaded, device: torch.device) -> Batch:
        recipe, process = self.recipe, self.process
        bits = random_bits(recipe.seed, Stream.EXAMPLES, loaded.positions)
        for_time, for_null, for_flip = torch.tensor(uniform(bits[:, :3])).T
        more = uniforms(recipe.seed, Stream.PROCESS, loaded.positions, process.uniforms - 1)
        drawn = process.draw(torch.cat([for_time[:, None], more], 1))
        host = {name: value.float() for name, value in drawn.items()}
        draws = dict(zip(host, _to_device(host.values(), device), strict=True))
        chances = for_null < recipe.label_dropout, for_flip < 0.5
        pixels, is_null, flips = _to_device([loaded.pixels, *chances], device)
        x = self._images(pixels, flips)
        undropped = self._conditions(loaded, x, flips)
        conditions = drop_conditions(undropped, self.input_specs, is_null)
        unit = gaussian(bits[:, 3].tolist(), x.shape[1:], device, recipe.kernels)
        noise = unit.mul_(recipe.noise_scale)
        return Batch(x, draws.pop("t"), noise, conditions, is_null, undropped, draws, host)

    def _images(self, pixels: Tensor, flips: Tensor) -> Tensor:
        x = as_floats(pixels)  # not in a worker, where it would take most of the time
        return torch.where(flips.view(-1, 1, 1, 1), x.flip(-1), x) if self.flip else x

    def _conditions(self, loaded: Loaded, x: Tensor, flips: Tensor) -> Conditions:
        """Of several droppable ones each is also dropped alone, so that any can be left out."""
        conditions, drops_each = (
            {},
            sum(input_spec.droppable for input_spec in self.input_specs) > 1,
        )
        shape, chances = (len(x), len(self.input_specs), 1 + 4 * len(BOXES)), None
        if self.process.signature.others:
            drawn = uniforms(
                self.recipe.seed, Stream.CONDITIONS, loaded.positions, shape[1] * shape[2]
            )
            [chances] = _to_device([drawn.float().view(shape)], x.device)
        for number, input_spec in enumerate(self.input_specs):
            if input_spec.source == "column":
                [value] = _to_device([self._column(input_spec, loaded, x.device)], x.device)
                conditions[input_spec.name] = (
                    self._images(value, flips) if input_spec.kind == "image" else value
                )
            elif chances is not None:
                conditions[input_spec.name] = derived_condition(
                    input_spec, x, chances[:, number, 1:].contiguous()
                )
            if drops_each and chances is not None:
                is_dropped = chances[:, number, 0] < self.recipe.label_dropout
                conditions = drop_conditions(conditions, [input_spec], is_dropped)
        return conditions

    def _column(self, input_spec: InputSpec, loaded: Loaded, device: torch.device) -> Tensor:
        if input_spec.kind == "label":  # a model without classes has only the null label
            return torch.tensor(self.dataset.labels[loaded.indices] * bool(input_spec.null))
        if input_spec.kind == "text":
            return self.encoder(input_spec, device)(self.texts(input_spec, loaded))
        return torch.from_numpy(np.stack([row[input_spec.name] for row in loaded.cells]))

    def texts(self, input_spec: InputSpec, loaded: Loaded) -> list[str]:
        """One of each example's captions."""
        numbers = random_bits(self.recipe.seed, Stream.CAPTIONS, loaded.positions)[:, 0].tolist()
        choices = (split_captions(row[input_spec.name]) for row in loaded.cells)
        return [each[n % len(each)] for each, n in zip(choices, numbers, strict=True)]


def as_floats(pixels: Tensor) -> Tensor:
    """From bytes with the channels last, to [-1, 1] with the channels first."""
    return pixels.permute(0, 3, 1, 2).contiguous() / 127.5 - 1


def _to_device(tensors: Iterable[Tensor], device: torch.device) -> list[Tensor]:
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
    return shuffled(count, derived_seed(seed, Stream.ORDER, epoch))
