"""Rotary positions, on (B, heads, N, head width)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from archspec.nn.embeddings import constant_buffer, frequencies, grid_angles, grid_coords
from archspec.nn.grid import Grid


class Rope(nn.Module):
    """Axial. Channel j pairs with channel j + width / 2.

    Pairing halves is the same function as pairing neighbours with q and k's channels reordered,
    and it reads memory in runs.
    """

    def __init__(
        self, width: int, grid: Grid, prefix: int, span: float, rotates_prefix: bool = False
    ) -> None:
        super().__init__()
        numbers = torch.arange(prefix, device="cpu")[:, None] * rotates_prefix
        on_grid = torch.cat(grid_angles(grid, width // 4, span), dim=-1)
        angles = torch.cat([numbers * frequencies(width // 2), on_grid])
        self.cos, self.sin = constant_buffer(angles.cos()), constant_buffer(angles.sin())

    def forward(self, x: Tensor) -> Tensor:
        a, b = x.chunk(2, dim=-1)
        return torch.cat(_rotated(a, b, self.cos, self.sin), dim=-1)


class PerHeadRope(nn.Module):
    """Channel j < width / 4 pairs with j + width / 4. The second half, and the prefix, are still.

    `heads` counts those of k. A head of q has the frequencies of the one that it reads.
    """

    def __init__(self, width: int, heads: int, grid: Grid, prefix: int) -> None:
        super().__init__()
        centres = (2 * grid_coords(grid) + 1 - torch.tensor(grid, device="cpu")).double() / max(
            grid
        )
        rates = torch.pi / frequencies(heads * width // 8, 10.0).view(-1, heads).T
        angles = (centres[:, :, None] * rates[:, None, None]).flatten(2)  # (heads, N, width / 4)
        angles = F.pad(angles, (0, 0, prefix, 0))[:, None]
        self.cos, self.sin = constant_buffer(angles.cos()), constant_buffer(angles.sin())

    def forward(self, x: Tensor) -> Tensor:
        quarter = self.cos.shape[-1]
        groups = x.unflatten(1, (self.cos.shape[0], -1))
        a, b, still = groups.split([quarter, quarter, 2 * quarter], dim=-1)
        return torch.cat([*_rotated(a, b, self.cos, self.sin), still], dim=-1).flatten(1, 2)


def _rotated(a: Tensor, b: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    return [(a * cos - b * sin).to(a.dtype), (b * cos + a * sin).to(a.dtype)]
