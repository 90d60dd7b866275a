"""What is kept of a set of images, under the names that JiT's and ADM's files use."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from archspec import InputError
from archspec.spec.metrics import FEWEST_IMAGES
from archspec_runtime.data.dataset import Pixels
from archspec_runtime.data.threads import threaded
from archspec_runtime.scoring.networks import Network, no_tf32
from archspec_runtime.store.pretrained import as_rgb
from archspec_runtime.system.progress import progress

Statistics = dict[str, NDArray[Any]]

# Features, and what follows `mu` and `sigma` in the names of their moments.
MOMENTS = {"pool": "", "spatial": "_s", "dinov2": "_dinov2"}
_BATCH = {"cpu": 16, "mps": 64, "cuda": 256}


class _Moments:
    """A running mean and covariance in float64, about the first batch's mean."""

    def __init__(self, first: Tensor) -> None:
        self.origin, self.count = first.mean(0), 0
        self.sum = torch.zeros_like(self.origin)
        self.products = self.sum.new_zeros(len(self.sum), len(self.sum))

    def add(self, features: Tensor) -> None:
        centred = features - self.origin
        self.count += len(features)
        self.sum += centred.sum(0)
        self.products.addmm_(centred.T, centred)

    def result(self, suffix: str) -> Statistics:
        mean = self.sum / self.count
        sigma = (self.products - self.count * mean.outer(mean)) / (self.count - 1)
        return {
            f"mu{suffix}": (self.origin + mean).cpu().numpy(),
            f"sigma{suffix}": sigma.cpu().numpy(),
        }


def check_sample_count(count: int, what: str) -> int:
    if count < FEWEST_IMAGES:
        raise InputError(f"a score needs {FEWEST_IMAGES} {what} or more, not {count}")
    return count


def statistics_of(
    read: Callable[[int], Pixels | None],
    indices: Sequence[int],
    networks: Iterable[Network],
    device: torch.device,
    kept: Collection[str],
    most_kept: int | None = None,
) -> Statistics:
    """The moments of all features, and the first features of the kinds in `kept` themselves.

    An image for which `read` gives None is left out.
    """
    check_sample_count(len(indices), "images")
    moments: dict[str, _Moments] = {}
    rows: dict[str, list[Tensor]] = defaultdict(list)
    wide = device if device.type == "cuda" else torch.device("cpu")  # MPS has no float64
    images, done = (image for image in threaded(read, indices) if image is not None), 0
    with no_tf32(), progress("features", len(indices)) as update:
        while batch := list(islice(images, _BATCH[device.type])):
            rgb = as_rgb(torch.from_numpy(np.stack(batch)).to(device).permute(0, 3, 1, 2))
            for name, features in (item for net in networks for item in net(rgb).items()):
                if name in MOMENTS:
                    exact = features.to(wide).double()
                    moments[name] = moments.get(name) or _Moments(exact)
                    moments[name].add(exact)
                if name in kept and done < (most_kept or len(indices)):
                    rows[name].append(features.cpu())
            update(done := done + len(batch), "")
    check_sample_count(done, "readable images")
    found = {name: torch.cat(parts)[:most_kept].numpy() for name, parts in rows.items()}
    return found | {k: v for name, m in moments.items() for k, v in m.result(MOMENTS[name]).items()}
