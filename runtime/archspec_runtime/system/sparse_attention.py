"""Attention over chosen keys, in torch's own calls, by the method that suits its size."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from archspec.nn import attention


def attend_with(model: nn.Module, method: Callable[..., tuple[Tensor, Tensor]]) -> None:
    for layer in model.modules():
        if isinstance(layer, attention.SparseHeads):
            layer.attend = method


def sparse_attention_auto(q: Tensor, k: Tensor, v: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """All of a query's scores, or a copy of its own keys: whichever is less to write."""
    is_small = k.shape[2] <= keys.shape[-1] * k.shape[3]
    return (sparse_via_dense if is_small else attention.sparse)(q, k, v, keys)


def sparse_via_dense(q: Tensor, k: Tensor, v: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Dense products, with a softmax on only the chosen logits."""
    prefix = k.shape[2] - q.shape[2]
    keys = after_prefix(keys, prefix).long().expand(*q.shape[:3], -1)
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    logits = scores.gather(-1, keys)
    shares = torch.zeros_like(scores).scatter_add_(-1, keys, logits.softmax(-1).to(scores.dtype))
    return shares @ v, logits[..., prefix:]


def after_prefix(keys: Tensor, prefix: int) -> Tensor:
    """The prefix's tokens and then `keys`, numbered among all tokens."""
    if not prefix:
        return keys
    shared = torch.arange(prefix, device=keys.device).expand(*keys.shape[:-1], -1)
    return torch.cat([shared, keys + prefix], dim=-1)
