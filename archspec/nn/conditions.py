"""What turns a condition into features."""

import torch.nn.functional as F
from torch import Tensor, nn


def pooled(text: Tensor) -> Tensor:
    features, mask = text[..., :-1], text[..., -1:]
    return (features * mask).sum(1) / mask.sum(1).clamp_min(1)


class CrossAttend(nn.Module):
    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, q: Tensor, kv: Tensor) -> Tensor:
        parts = q, *kv.to(q.dtype).chunk(2, dim=-1)
        q, k, v = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in parts)
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
