"""What turns a condition into features."""

from torch import Tensor


def pooled(text: Tensor) -> Tensor:
    features, mask = text[..., :-1], text[..., -1:]
    return (features * mask).sum(1) / mask.sum(1).clamp_min(1)
