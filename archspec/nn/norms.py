"""Norms keep float32 statistics and return their input's dtype, so a bf16 trunk stays bf16."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from archspec.nn.pointwise import expand_to_batch


class RMSNorm(nn.Module):
    def __init__(self, width: int, eps: float = 1e-6, affine: bool = True) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(width)) if affine else None

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, self.eps)


class LayerNorm(nn.LayerNorm):
    def __init__(self, width: int, affine: bool = True, eps: float = 1e-6) -> None:
        super().__init__(width, eps, elementwise_affine=affine)

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, self.eps)


class GroupNorm(nn.GroupNorm):
    def __init__(self, width: int, groups: int, eps: float = 1e-5) -> None:
        super().__init__(groups, width, eps)

    def forward(self, x: Tensor) -> Tensor:
        planes = x.unsqueeze(2).permute(0, 3, 1, 2)  # channels-last, with no copy
        if torch.is_grad_enabled() and not x.requires_grad:  # where torch 2.11's backward crashes
            planes = planes.contiguous()
        normed = F.group_norm(planes, self.num_groups, self.weight, self.bias, self.eps)
        return normed.permute(0, 2, 3, 1).squeeze(2).to(x.dtype)


class UnitLength(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return _unit(x).to(x.dtype)


class CosineQueries(nn.Module):
    """For (B, heads, N, C). Against unit keys, attention's logits are `scale` times the cosine."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((heads,), 10.0))

    def forward(self, q: Tensor) -> Tensor:
        length = self.scale[:, None, None] * q.shape[-1] ** 0.5  # attention divides by the root
        return (_unit(q) * length).to(q.dtype)


def rms_norm(x: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    wide = x.float()
    normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    return (normed if weight is None else normed * expand_to_batch(weight, x)).to(x.dtype)


def layer_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps).to(x.dtype)


def _unit(x: Tensor) -> Tensor:
    wide = x.float()
    return wide * torch.rsqrt(wide.square().sum(-1, keepdim=True) + 1e-6)


def normalize(x: Tensor, groups: int = 1, columns: int = 1) -> Tensor:
    matrices = x.float().unflatten(-1, (groups, -1, columns))
    return F.normalize(matrices, dim=-2).flatten(-3).to(x.dtype)
