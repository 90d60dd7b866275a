"""The metrics that a score can have. The runtime computes them."""

from dataclasses import dataclass
from typing import Literal

Metric = Literal["fid", "sfid", "is", "precision", "recall", "fd_dinov2", "psnr"]


@dataclass(frozen=True)
class MetricFacts:
    heading: str
    network: Literal["inception", "dinov2"] | None  # None for one that compares pixels
    statistics: tuple[str, ...] = ()  # what it reads of a reference
    is_frechet: bool = False  # between Gaussians with those two statistics
    is_higher_better: bool = False


METRICS: dict[Metric, MetricFacts] = {
    "fid": MetricFacts("FID", "inception", ("mu", "sigma"), is_frechet=True),
    "sfid": MetricFacts("sFID", "inception", ("mu_s", "sigma_s"), is_frechet=True),
    "is": MetricFacts("IS", "inception", is_higher_better=True),
    "precision": MetricFacts("precision", "inception", ("pool",), is_higher_better=True),
    "recall": MetricFacts("recall", "inception", ("pool",), is_higher_better=True),
    "fd_dinov2": MetricFacts("FD-DINOv2", "dinov2", ("mu_dinov2", "sigma_dinov2"), is_frechet=True),
    "psnr": MetricFacts("PSNR", None, is_higher_better=True),
}

FEWEST_IMAGES = 10  # the Inception score has ten splits
