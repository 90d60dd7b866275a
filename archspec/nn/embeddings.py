import torch
from torch import Tensor, nn

from archspec.nn.grid import Grid


def frequencies(count: int, period: float = 10000.0) -> Tensor:
    """period ^ (-i / count), in float64 on the CPU, from where fixed tables are cast."""
    return period ** (-torch.arange(count, dtype=torch.float64, device="cpu") / count)


def grid_coords(grid: Grid) -> Tensor:
    """Each token's row and column, as (tokens, 2)."""
    return torch.cartesian_prod(*(torch.arange(side, device="cpu") for side in grid))


def scaled_coords(grid: Grid, span: float) -> Tensor:
    """As `grid_coords`, running evenly from 0 to `span` along each side."""
    return grid_coords(grid).double() * span / (torch.tensor(grid, device="cpu") - 1).clamp_min(1)


def grid_angles(grid: Grid, count: int, span: float = 0.0) -> tuple[Tensor, Tensor]:
    """Each token's row, and its column, times `count` frequencies."""
    coordinates = scaled_coords(grid, span) if span else grid_coords(grid)
    rows, cols = (coordinates[:, :, None] * frequencies(count)).unbind(1)
    return rows, cols


def constant_buffer(table: Tensor) -> Tensor:
    """A buffer that follows from the spec, and so stays out of checkpoints."""
    table = table.float() if table.is_floating_point() else table
    return nn.Buffer(table.to(torch.get_default_device()), persistent=False)


class Sinusoid(nn.Module):
    def __init__(self, width: int, scale: float = 1.0, period: float = 10000.0) -> None:
        super().__init__()
        self.frequencies = constant_buffer(scale * frequencies(width // 2, period))

    def forward(self, t: Tensor) -> Tensor:
        angles = t[:, None].float() * self.frequencies
        return torch.cat([angles.cos(), angles.sin()], dim=-1).to(self.frequencies.dtype)


class Fourier(nn.Module):
    def __init__(self, in_width: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.randn(width // 2, in_width))

    def forward(self, x: Tensor) -> Tensor:
        # As a sum, since autocast would round a matrix product's angles to bf16.
        angles = 2 * torch.pi * (x.reshape(x.shape[0], 1, -1).float() * self.weight).sum(-1)
        return torch.cat([angles.cos(), angles.sin()], dim=-1).to(self.weight.dtype)


class LabelTable(nn.Embedding):
    def __init__(self, width: int, classes: int, std: float = 0.02) -> None:
        self.std = std
        super().__init__(classes + 1, width)

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.std)


class TextSequence(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mask_token = nn.Parameter(0.02 * torch.randn(width))

    def forward(self, text: Tensor) -> Tensor:
        return torch.where(text[..., -1:] > 0, text[..., :-1], self.mask_token)


class Zeros(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.zeros = constant_buffer(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.zeros.expand(x.shape[0], -1)


class LearnedVector(nn.Module):
    def __init__(self, width: int, init: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((width,), float(init)))

    def forward(self, x: Tensor) -> Tensor:
        """In x's dtype, so that a bf16 trunk stays bf16. A copy, since FSDP frees the weight."""
        vectors = self.weight.repeat(x.shape[0], 1)
        return vectors.to(x.dtype) if x.is_floating_point() else vectors


class AddSincos(nn.Module):
    def __init__(self, width: int, grid: Grid) -> None:
        super().__init__()
        rows, cols = grid_angles(grid, width // 4)
        self.table = constant_buffer(
            torch.cat([cols.sin(), cols.cos(), rows.sin(), rows.cos()], dim=-1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.table).to(x.dtype)


class AddPositions(nn.Module):
    def __init__(self, width: int, tokens: int, init: str = "truncated") -> None:
        super().__init__()
        self.table = nn.Parameter(torch.empty(tokens, width))
        if init == "truncated":
            nn.init.trunc_normal_(self.table, std=0.02, a=-0.04, b=0.04)
        else:
            nn.init.normal_(self.table, std=0.02)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.table).to(x.dtype)


class ConcatCosines(nn.Module):
    def __init__(self, grid: Grid, period: int, frequencies: int) -> None:
        super().__init__()
        rates = torch.linspace(0, frequencies, frequencies, dtype=torch.float64, device="cpu")
        v, u = (torch.pi * scaled_coords((period, period), 1)[:, :, None] * rates).cos().unbind(1)
        cell = (u[:, :, None] * v[:, None] / (1 + rates[:, None] * rates)).view(period, period, -1)
        self.table = constant_buffer(
            cell.tile(grid[0] // period, grid[1] // period, 1).flatten(0, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.table.to(x.dtype).expand(x.shape[0], -1, -1)], dim=-1)
