"""What generated images are compared with: real images, stored statistics, or both."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from archspec import InputError
from archspec.files import atomic, cache_folder, locked
from archspec.graph.canonical import digest
from archspec.graph.types import Image
from archspec.spec.recipe import Data
from archspec_runtime.data.array_files import reading
from archspec_runtime.data.dataset import Dataset, Pixels
from archspec_runtime.data.hashes import file_hash
from archspec_runtime.data.sources import open_data
from archspec_runtime.scoring.metrics import NEEDS
from archspec_runtime.scoring.networks import Network
from archspec_runtime.scoring.statistics import MOMENTS, Statistics, statistics_of
from archspec_runtime.system.progress import say
from archspec_runtime.system.seeds import shuffled

_FOR_PRECISION = 10_000  # real images that precision and recall are taken against, as in ADM
_SETTINGS = {
    "size": "score images of that size",
    "inception": "use those --inception-weights",
    "dinov2": "match it with score.dinov2 and score.dinov2_grid (pixels over 14)",
}
_STORED = {key for _, keys in NEEDS.values() for key in keys}


@dataclass(frozen=True)
class Reference:
    name: str
    identity: str  # of its content
    stored: Statistics  # which win over its images
    about: dict[str, Any]  # how those were computed, in a file of ours
    images: Dataset | None
    count: int | None  # of the images to use
    skip_unreadable: bool

    @classmethod
    def open(
        cls, source: str, count: int | None, settings: Data, skip_unreadable: bool = False
    ) -> Reference:
        path, stored, has_images = Path(source).expanduser(), {}, True
        about: dict[str, Any] = {}
        if path.suffix.lower() == ".npz" and path.is_file():
            with reading(path), np.load(path) as archive:
                stored = {key: archive[key] for key in archive if key in _STORED}
                about = json.loads(str(archive["about"])) if "about" in archive else {}
                has_images = "arr_0" in archive or not stored
        images = open_data(source, settings, is_strict=False) if has_images else None
        count = count if images and count and count < len(images) else None
        if about or stored:
            whole = hashlib.sha256(bytes.fromhex(file_hash(path))).hexdigest()
            identity = about.get("reference") or _name([whole], count)
        else:
            assert images
            first = images.images.legacy_hashes(images.by_number.labels)
            hashes = [first[0], first[1]()] if first else [images.images.content_hash()]
            identity = _name(hashes + [f"{settings.white}"] * bool(settings.white), count)
        return cls(source, identity, stored, about, images, count, skip_unreadable)

    def supports(self, keys: tuple[str, ...]) -> bool:
        return self.images is not None or all(key in self.stored for key in keys)

    def check(self, networks: dict[str, Network], shape: Image, device: torch.device) -> None:
        """That stored statistics are of this size and these networks."""
        here = {
            "size": list(shape.shape[1:]),
            **{name: net.identity for name, net in networks.items()},
        }
        for what, now in here.items():
            if self.about.get(what, now) != now:
                message = f"{self.name} was computed with {what} {self.about[what]}, not {now}"
                raise InputError(
                    f"{message}\n  hint: {_SETTINGS[what]}, or give the images themselves"
                )
        for network in networks.values():
            self._check_stored(network, device)

    def _check_stored(self, network: Network, device: torch.device) -> None:
        if not self.stored:
            return
        with torch.no_grad():
            features = network(torch.zeros(1, 3, 8, 8, dtype=torch.uint8, device=device))
        for name in features.keys() & MOMENTS:
            width, suffix = features[name].shape[1], MOMENTS[name]
            for key, shape in {f"mu{suffix}": (width,), f"sigma{suffix}": (width, width)}.items():
                value = self.stored.get(key, np.zeros(shape))
                if value.shape != shape or value.dtype.kind != "f" or not np.isfinite(value).all():
                    raise InputError(f"{self.name}: `{key}` must be finite floats of shape {shape}")

    def computed(self, network: Network, shape: Image, device: torch.device) -> Statistics:
        images = self.images
        assert images

        def read(index: int) -> Pixels | None:
            try:
                return images.pixels(index, shape)
            except InputError as error:
                if not self.skip_unreadable:
                    raise
                say(f"Skipping {error}")
                return None

        key = digest(
            self.identity, self.count, network.identity, shape.shape, self.skip_unreadable
        )[:24]
        path = cache_folder("statistics") / f"{key}.npz"
        with locked(path.with_suffix(".lock")):  # the rows of a study would all compute it
            with suppress(InputError, FileNotFoundError), reading(path), np.load(path) as archive:
                return dict(archive)
            order = shuffled(len(images), 0)[: self.count].tolist()
            say(f"Computing the statistics of {len(order):,} images of {self.name}, once.")
            found = statistics_of(read, order, [network], device, {"pool"}, _FOR_PRECISION)
            save_statistics(path, found)
            return found


def _name(hashes: list[str], count: int | None) -> str:
    """Scores in users' tables carry it, so its spelling stays."""
    text = f"({''.join(f"'{one}', " for one in hashes)}{count})"
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def save_statistics(path: Path, statistics: dict[str, Any]) -> None:
    with atomic(path) as partial, partial.open("wb") as stream:
        np.savez(stream, **statistics)
