"""What training holds beside the model: each loss with its teacher, and text encoders."""

import re
from dataclasses import dataclass, field
from functools import singledispatch

from archspec.estimate.timing import Work
from archspec.graph.footprint import FLOAT
from archspec.graph.spec import Spec
from archspec.graph.types import Text, Tokens, numel
from archspec.spec.losses import Loss, Lpips, Repa
from archspec.tuning import TEXTS_AT_ONCE

# The width and the depth that go with each size in a vision transformer's name.
_VITS = {
    "tiny": (192, 12),
    "small": (384, 12),
    "base": (768, 12),
    "large": (1024, 24),
    "huge": (1280, 32),
    "giant": (1536, 40),
}
# Parameters; then for each pixel the MACs, the values that its layers write, and those compared.
_LPIPS = {
    "vgg": (14.7e6, 306e3, 270, 122),
    "alex": (2.5e6, 13.3e3, 10, 10),
    "squeeze": (0.7e6, 5.3e3, 52, 34),
}
_VOCABULARY = 32_128  # T5's


@dataclass(frozen=True)
class LossCost:
    """Bytes and work are for one image."""

    params: float = 0
    saved: float = 0  # until the backward pass
    scratch: float = 0
    work: Work = field(default_factory=Work)


@singledispatch
def loss_extra(loss: Loss, spec: Spec, itemsize: int) -> LossCost:
    """A pointwise error in float32. A plugin's loss with a network may register its own."""
    size = FLOAT * numel(spec.graph.outputs[loss.output].type)
    return LossCost(saved=2 * size, scratch=3 * size, work=Work(traffic=20 * size, launches=15))


@loss_extra.register
def _repa(loss: Repa, spec: Spec, itemsize: int) -> LossCost:
    kind = spec.graph.outputs[loss.output].type
    assert isinstance(kind, Tokens)
    rows, cols = loss.grid or kind.grid
    named = (_VITS[word] for word in re.split(r"[_.]", loss.teacher) if word in _VITS)
    width, depth = next(named, (kind.width, 24))
    params, tokens = 12 * depth * width**2, rows * cols
    stream = FLOAT * tokens * width
    work = Work(params * tokens, 2 * depth * tokens**2 * width, 25 * depth * stream, 16 * depth)
    return LossCost(params, saved=3 * stream, scratch=7 * stream, work=work)


@loss_extra.register
def _lpips(loss: Lpips, spec: Spec, itemsize: int) -> LossCost:
    """Both images pass forwards, and one backwards. Features are compared in float32."""
    params, macs, written, compared = _LPIPS[loss.backbone]
    pixels = spec.image.height * spec.image.width
    saved = pixels * (itemsize * written + 3.5 * FLOAT * compared)
    work = Work(3 * macs * pixels, traffic=8 * saved, launches=300)
    return LossCost(params, saved, 3 * FLOAT * compared * pixels, work)


def encoder_bytes(spec: Spec) -> tuple[float, float]:
    """The weights of its text encoders, and their work on one lot of texts.

    An encoder's size is taken to be that of the T5 with its width. Its time is not counted, since
    a caption is encoded once and then read from a cache.
    """
    weights = scratch = 0.0
    for text in (kind for kind in spec.graph.inputs.values() if isinstance(kind, Text)):
        depth = 8 if text.width <= 512 else 12 if text.width <= 768 else 24
        weights += FLOAT * text.width * (12 * depth * text.width + _VOCABULARY)
        for_a_token = 16 * text.width + 4 * text.tokens * text.width / 64
        scratch = max(scratch, FLOAT * TEXTS_AT_ONCE * text.tokens * for_a_token)
    return weights, scratch
