"""Many samples, drawn in shards on disk: by any number of ranks, and across interruptions.

Sample i follows from the seed, i and its conditions alone. So the ranks only agree on what is
missing, and exchange no images.
"""

import hashlib
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from archspec import InputError
from archspec.files import atomic
from archspec.spec.recipe import Sample, Score
from archspec_runtime.data.array_files import reading
from archspec_runtime.data.dataset import Pixels
from archspec_runtime.diffusion.conditions import LABEL
from archspec_runtime.sampling.condition_sources import ConditionSource
from archspec_runtime.sampling.guide import load_guide
from archspec_runtime.sampling.sampler import Sampler, seeded_noise
from archspec_runtime.store.identity import sampling_hashes, score_identity
from archspec_runtime.store.model_file import spec_of
from archspec_runtime.system.progress import progress, say
from archspec_runtime.system.ranks import Ranks

_SECONDS_TO_APPEAR = 120  # for another node's files, on a network file system


class Images(Protocol):
    def __getitem__(self, index: int, /) -> Pixels: ...


def to_pixels(images: Tensor) -> Pixels:
    """Scale, clip and round in float32, as (images, height, width, channels)."""
    if (~images.isfinite()).any():
        raise InputError("the model gave values that are not finite; its weights may have diverged")
    pixels = ((images.float() + 1) * 127.5).clamp(0, 255).round().to(torch.uint8)
    return pixels.permute(0, 2, 3, 1).contiguous().cpu().numpy()


@dataclass(frozen=True)
class SamplingJob:
    """An image for each label."""

    model: nn.Module
    recipe: Sample
    labels: Sequence[int]
    seed: int
    batch_size: int | None = None
    given: ConditionSource | None = None

    @cached_property
    def guide(self) -> nn.Module | None:
        return load_guide(self.model, self.recipe)

    def identity(self, protocol: object = None) -> str:
        """A hash of all that the images follow from, and their score under `protocol`."""
        spec = replace(spec_of(self.model), sample=self.recipe, score=Score())
        how = {"labels": list(self.labels), "seed": self.seed, **sampling_hashes(spec).hashes}
        how |= {"given": self.given.content_hash()} if self.given else {}
        if self.guide is not None:
            how["guide"] = SamplingJob(self.guide, Sample(), [], 0).identity()
        weights = hashlib.sha256()
        for tensor in self.model.state_dict().values():
            weights.update(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy())
        return score_identity(spec, weights.hexdigest(), [how, protocol])

    def in_memory(self, device: torch.device) -> Pixels:
        return self._draw(self._sampler(device, len(self.labels)), range(len(self.labels)))

    def on_disk(self, folder: Path, ranks: Ranks) -> Images:
        """Draw what `folder` lacks. Only the first rank is sure to see every image."""
        count = len(self.labels)
        missing = ranks.first(lambda: _Shards(_without_damaged(folder), count).missing())
        if len(missing) < count:
            say(f"{count - len(missing):,} of the {count:,} images are already sampled.")
        own = [missing[index] for index in ranks.share(range(len(missing)))]
        ranks.each(lambda: self._write(folder, own, ranks))
        for _ in range(_SECONDS_TO_APPEAR):
            if not (shards := _Shards(folder, count)).missing() or not ranks.is_main:
                break
            time.sleep(1)
        unseen = ranks.first(lambda: bool(shards.missing()))
        if unseen:
            raise ranks.error(f"the other ranks' images are not in {folder}; all must share it")
        return shards

    def _write(self, folder: Path, indices: list[int], ranks: Ranks) -> None:
        if not indices:
            return
        sampler = self._sampler(ranks.device, len(indices))
        with progress("sampling", len(indices)) as update:
            finished = 0
            for span in _runs(indices, sampler.batch_size):
                pixels = self._draw(sampler, span)
                with atomic(
                    folder / f"{span.start}-{span.stop}-{zlib.crc32(pixels):08x}.npy"
                ) as partial:
                    np.save(partial, pixels)
                update(finished := finished + len(span), "")

    def _sampler(self, device: torch.device, count: int) -> Sampler:
        return Sampler(self.model, self.recipe, device, count, self.batch_size, self.guide)

    def _draw(self, sampler: Sampler, span: range) -> Pixels:
        conditions = self.given.conditions(span, sampler.execution.device) if self.given else {}
        conditions[LABEL] = torch.tensor(self.labels[span.start : span.stop])
        return to_pixels(sampler(conditions, seeded_noise(sampler.spec, self.seed, span)))


class _Shards:
    """The files `START-STOP-CRC32.npy` of a folder, as one array."""

    def __init__(self, folder: Path, count: int) -> None:
        self.places: list[tuple[Path, int] | None] = [None] * count
        for path in folder.glob("[0-9]*-*.npy"):
            start, stop = map(int, path.stem.split("-")[:2])
            self.places[start:stop] = [(path, row) for row in range(stop - start)]

    def missing(self) -> list[int]:
        return [index for index, place in enumerate(self.places) if place is None]

    def __getitem__(self, index: int) -> Pixels:
        place = self.places[index]
        assert place
        return np.array(np.load(place[0], mmap_mode="r")[place[1]])


def _without_damaged(folder: Path) -> Path:
    for path in folder.glob("[0-9]*-*.npy"):
        with suppress(InputError), reading(path):
            if path.stem.endswith(f"-{zlib.crc32(np.load(path)):08x}"):
                continue
        say(f"{path} is incomplete, so its images are sampled again.")
        path.unlink()
    return folder


def _runs(indices: list[int], longest: int) -> Iterator[range]:
    start = indices[0]
    for index, following in zip(indices, [*indices[1:], None], strict=True):
        if following != index + 1 or index + 1 - start == longest:
            yield range(start, index + 1)
            start = following or 0
