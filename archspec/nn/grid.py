import torch.nn.functional as F
from torch import Tensor, nn

Grid = tuple[int, int]


def as_nchw(x: Tensor, grid: Grid) -> Tensor:
    """(B, rows * cols, C) as (B, C, rows, cols): a channels-last view, with no copy."""
    return x.unflatten(1, grid).permute(0, 3, 1, 2)


def as_tokens(planes: Tensor) -> Tensor:
    return planes.permute(0, 2, 3, 1).flatten(1, 2)


def space_to_depth(x: Tensor, side: int) -> Tensor:
    """(B, rows, cols, C) to (B, cells, side * side * C), for cells of `side` x `side`."""
    cells = x.unflatten(2, (-1, side)).unflatten(1, (-1, side))
    return cells.transpose(2, 3).flatten(3).flatten(1, 2)


def depth_to_space(x: Tensor, grid: Grid, side: int) -> Tensor:
    """The inverse of `space_to_depth`, for the cells of `grid`."""
    cells = x.unflatten(2, (side, side, -1)).unflatten(1, grid)
    return cells.transpose(2, 3).flatten(3, 4).flatten(1, 2)


class Patchify(nn.Module):
    def __init__(self, patch: int) -> None:
        super().__init__()
        self.patch = patch

    def forward(self, image: Tensor) -> Tensor:
        return space_to_depth(image.permute(0, 2, 3, 1), self.patch)


class Unpatchify(nn.Module):
    def __init__(self, grid: Grid, patch: int) -> None:
        super().__init__()
        self.grid, self.patch = grid, patch

    def forward(self, x: Tensor) -> Tensor:
        return depth_to_space(x, self.grid, self.patch).permute(0, 3, 1, 2).contiguous()


class _Resize(nn.Module):
    def __init__(self, grid: Grid, factor: int) -> None:
        super().__init__()
        self.grid, self.factor = grid, factor


class Unshuffle(_Resize):
    def forward(self, x: Tensor) -> Tensor:
        return space_to_depth(x.unflatten(1, self.grid), self.factor)


class Shuffle(_Resize):
    def forward(self, x: Tensor) -> Tensor:
        return depth_to_space(x, self.grid, self.factor).flatten(1, 2)


class MaxPool(_Resize):
    def forward(self, x: Tensor) -> Tensor:
        return as_tokens(F.max_pool2d(as_nchw(x, self.grid), self.factor))


class Nearest(_Resize):
    is_folded = False  # set by a pass: the next layer does this one's work

    def forward(self, x: Tensor) -> Tensor:
        if self.is_folded:
            return x
        cells = x.unflatten(1, self.grid)[:, :, None, :, None]
        return cells.expand(-1, -1, self.factor, -1, self.factor, -1).flatten(1, 4)
