"""The networks that turn images into features."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor
lazy from torch_fidelity.feature_extractor_inceptionv3 import (
    URL_INCEPTION_V3,
    FeatureExtractorInceptionV3,
)

from archspec import InputError
from archspec.spec.recipe import Score
from archspec_runtime.data.hashes import file_hash
from archspec_runtime.scoring.display import OFFICIAL
from archspec_runtime.store.pretrained import VisionTransformer, hub_file
from archspec_runtime.store.torch_files import read_torch_file

_OFFICIAL_SHA256 = "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2"


class Network(Protocol):
    identity: str
    """What a score must share with another to be compared with it."""

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        """Features by name, from uint8 RGB images."""


class Inception:
    """torch-fidelity's port of the TensorFlow network, with ADM's spatial features too."""

    def __init__(self, settings: Score, device: torch.device) -> None:
        path = _inception_file(settings.inception_weights)
        torch.save(read_torch_file(path), harmless := BytesIO())  # the library trusts any file
        harmless.seek(0)
        checksum = file_hash(path)
        self.identity = OFFICIAL if checksum == _OFFICIAL_SHA256 else f"unofficial {checksum[:8]}"
        try:
            self.net = FeatureExtractorInceptionV3(
                "inception", ["2048", "logits_unbiased"], harmless
            )
        except RuntimeError, TypeError:
            raise InputError(f"{path} does not hold torch-fidelity's Inception weights") from None
        self.net.to(device).Mixed_6d.branch1x1.register_forward_hook(self._keep_spatial)

    def _keep_spatial(self, module: Any, inputs: Any, output: Tensor) -> None:
        self.spatial = output[:, :7].permute(0, 2, 3, 1).flatten(1)

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        pool, logits = self.net(images)
        return {"pool": pool, "spatial": self.spatial, "logits": logits}


class Dinov2:
    """It resizes with Pillow's bicubic filter, as the metric's authors do."""

    def __init__(self, settings: Score, device: torch.device) -> None:
        grid, file = (settings.dinov2_grid, settings.dinov2_grid), settings.dinov2_weights
        self.net = VisionTransformer(settings.dinov2, file, grid, antialias=True).to(device)
        origin = f", weights {file_hash(Path(file).expanduser())[:8]}" if file else ""
        self.identity = f"{settings.dinov2} at {self.net.size[0]} pixels, antialiased{origin}"

    def __call__(self, images: Tensor) -> dict[str, Tensor]:
        return {"dinov2": self.net(images / 127.5 - 1)[0]}


@contextmanager
def no_tf32() -> Iterator[None]:
    """TF32, which a GPU's convolutions use by default, moves FID."""
    backends: Any = torch.backends.cudnn.conv, torch.backends.cuda.matmul  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        with torch.no_grad():
            yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def _inception_file(given: str | None) -> Path:
    if given is not None:
        return Path(given).expanduser()
    try:
        return hub_file(URL_INCEPTION_V3, _OFFICIAL_SHA256, "Inception")
    except InputError as error:
        advice = "or give it as --inception-weights or score.inception_weights"
        raise InputError(f"{error}, {advice}") from None
