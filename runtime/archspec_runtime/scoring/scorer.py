"""Scoring sets of images against one reference, under one protocol."""

import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from archspec import InputError
from archspec.graph.types import Image
from archspec.spec.metrics import Metric
from archspec.spec.recipe import Score
from archspec_runtime.data.dataset import Pixels
from archspec_runtime.data.pictures import MODES
from archspec_runtime.scoring.metrics import NEEDS, compute_metrics, psnr
from archspec_runtime.scoring.networks import Dinov2, Inception, Network
from archspec_runtime.scoring.reference import Reference, save_statistics
from archspec_runtime.scoring.statistics import Statistics, statistics_of
from archspec_runtime.system.progress import say

_NETWORKS: dict[str, Callable[[Score, torch.device], Network]] = {
    "inception": Inception,
    "dinov2": Dinov2,
}
_JIT_METRICS: tuple[Metric, ...] = ("fid", "is", "fd_dinov2")


class Scorer:
    """Making one checks the settings and loads the networks. Only `real` reads every image."""

    def __init__(
        self,
        settings: Score,
        reference: Reference,
        shape: Image,
        device: torch.device,
        ground_truths: Callable[[int], Pixels] | None = None,
    ) -> None:
        if shape.channels not in MODES:
            raise InputError(f"only images of 1 to 4 channels can be scored, not {shape}")
        self.settings, self.shape, self.device = settings, shape, device
        self.reference, source = reference, reference.name
        is_jits = not reference.images and not reference.about and "mu_s" not in reference.stored
        self.name = (
            settings.protocol if settings.protocol != "auto" else "jit" if is_jits else "adm"
        )
        supported = [metric for metric, (_, keys) in NEEDS.items() if reference.supports(keys)]
        asked = [metric for metric in dict.fromkeys(settings.metrics) if metric in NEEDS]
        lacking = [metric for metric in asked if metric not in supported]
        if lacking or not settings.metrics:
            say(f"{source} supports {', '.join(supported)}.")
        if "psnr" in settings.metrics and not ground_truths:
            raise InputError("psnr needs a ground truth, and so a model that is given an image")
        self.ground_truths = ground_truths if "psnr" in (settings.metrics or ["psnr"]) else None
        if lacking:
            raise InputError(f"{source} lacks what {lacking[0]} needs\n  hint: give real images")
        usual = [metric for metric in supported if self.name == "adm" or metric in _JIT_METRICS]
        self.networks: dict[str, Network] = {}
        self.metrics = self._with_networks(asked if settings.metrics else usual)
        reference.check(self.networks, shape, device)

    @cached_property
    def real(self) -> Statistics:
        found: Statistics = {}
        for name, network in self.networks.items():
            keys = {*NEEDS[metric][1] for metric in self.metrics if NEEDS[metric][0] == name}
            if keys - self.reference.stored.keys():
                found |= self.reference.computed(network, self.shape, self.device)
        return found | self.reference.stored

    def _with_networks(self, metrics: list[Metric]) -> list[Metric]:
        """Those whose network loads. One that was asked for, by name or by its file, must."""
        settings, errors = self.settings, []
        for name in dict.fromkeys(NEEDS[metric][0] for metric in metrics):
            try:
                self.networks[name] = _NETWORKS[name](settings, self.device)
            except InputError as error:
                if settings.metrics or getattr(settings, f"{name}_weights"):
                    raise
                errors.append(
                    f"Leaving out {', '.join(m for m in metrics if NEEDS[m][0] == name)}: {error}"
                )
        if not self.networks and not self.ground_truths:
            raise InputError("\n".join([*errors, "No metric is left."]))
        for error_text in errors:
            say(error_text)
        return [metric for metric in metrics if NEEDS[metric][0] in self.networks]

    @property
    def about(self) -> dict[str, Any]:
        networks = {name: network.identity for name, network in self.networks.items()}
        return {
            "reference": self.reference.identity,
            "size": list(self.shape.shape[1:]),
            **networks,
        }

    def protocol(self, count: int, labels: str) -> dict[str, Any]:
        """All that two scores must share to be compared."""
        return {"samples": count, "labels": labels, **self.about}

    def __call__(self, read: Callable[[int], Pixels], count: int) -> dict[str, float]:
        values, kept = {}, ("pool", "logits")
        if self.networks:
            made = statistics_of(read, range(count), self.networks.values(), self.device, kept)
            values = compute_metrics(self.metrics, made, self.real)
        return values | (
            {"psnr": psnr(read, self.ground_truths, count)} if self.ground_truths else {}
        )

    def save_reference(self, path: Path) -> None:
        save_statistics(path, {**self.real, "about": json.dumps(self.about)})
        say(f"Wrote {path}")
