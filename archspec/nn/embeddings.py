import torch
from torch import Tensor, nn

from archspec.nn.grid import Grid


def frequencies(count: int, period: float = 10000.0) -> Tensor:
    """period ^ (-i / count), in float64 on the CPU, from where fixed tables are cast."""
    return period ** (-torch.arange(count, dtype=torch.float64, device="cpu") / count)


def grid_angles(grid: Grid, count: int) -> tuple[Tensor, Tensor]:
    """Each token's row, and its column, times `count` frequencies."""
    places = torch.cartesian_prod(*(torch.arange(side, device="cpu") for side in grid))
    rows, cols = (places[:, :, None] * frequencies(count)).unbind(1)
    return rows, cols


def fixed(table: Tensor) -> Tensor:
    """A buffer that follows from the spec, and so stays out of checkpoints."""
    return nn.Buffer(table.float().to(torch.get_default_device()), persistent=False)


class Sinusoid(nn.Module):
    def __init__(self, width: int, scale: float = 1.0, period: float = 10000.0) -> None:
        super().__init__()
        self.frequencies = fixed(scale * frequencies(width // 2, period))

    def forward(self, t: Tensor) -> Tensor:
        angles = t[:, None].float() * self.frequencies
        return torch.cat([angles.cos(), angles.sin()], dim=-1).to(self.frequencies.dtype)


class LabelTable(nn.Embedding):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__(classes + 1, width)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)


class AddSincos(nn.Module):
    def __init__(self, width: int, grid: Grid) -> None:
        super().__init__()
        rows, cols = grid_angles(grid, width // 4)
        self.table = fixed(torch.cat([cols.sin(), cols.cos(), rows.sin(), rows.cos()], dim=-1))

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.table).to(x.dtype)
