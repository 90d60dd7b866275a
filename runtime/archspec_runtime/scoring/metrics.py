"""Each metric from two sets' statistics, by torch-fidelity's own functions."""

from collections.abc import Callable, Collection

import numpy as np
import torch
lazy from torch_fidelity import metric_fid, metric_isc, metric_prc

from archspec.spec.metrics import METRICS, Metric
from archspec_runtime.data.dataset import Pixels
from archspec_runtime.scoring.statistics import Statistics

# For each metric, its network and what it reads of a reference.
NEEDS: dict[Metric, tuple[str, tuple[str, ...]]] = {
    name: (facts.network, facts.statistics) for name, facts in METRICS.items() if facts.network
}


def compute_metrics(
    metrics: Collection[Metric], made: Statistics, real: Statistics
) -> dict[str, float]:
    values: dict[str, float] = {}
    for metric in [metric for metric in metrics if METRICS[metric].is_frechet]:
        mu, sigma = NEEDS[metric][1]
        pair = [
            {"mu": s[mu].astype(np.float64), "sigma": s[sigma].astype(np.float64)}
            for s in (made, real)
        ]
        [values[metric]] = metric_fid.fid_statistics_to_metric(*pair, verbose=False).values()
    if "is" in metrics:  # shuffled, since splits of a set in class order would score far too low
        found = metric_isc.isc_features_to_metric(torch.from_numpy(made["logits"]), shuffle=True)
        values["is"] = found["inception_score_mean"]
    if "precision" in metrics or "recall" in metrics:
        pools = (torch.from_numpy(statistics["pool"]) for statistics in (made, real))
        blockwise = {"save_cpu_ram": True, "prc_batch_size": 2000, "verbose": False}
        values |= metric_prc.prc_features_to_metric(*pools, **blockwise)
    return {metric: float(values[metric]) for metric in metrics}


def psnr(made: Callable[[int], Pixels], true: Callable[[int], Pixels], count: int) -> float:
    """The mean over images, in dB. An exact image counts as one wrong by a level in one value."""
    errors = (np.square(made(n).astype(np.float64) - true(n)) for n in range(count))
    squares = [max(error.mean(), 1 / error.size) for error in errors]
    return float(np.mean(10 * np.log10(255**2 / np.array(squares))))
