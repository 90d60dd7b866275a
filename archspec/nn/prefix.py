import torch
import torch.nn.functional as F
from torch import Tensor, nn


class AddPrefix(nn.Module):
    def __init__(self, width: int, tokens: int, learned: bool = True, std: float = 0.02) -> None:
        super().__init__()
        self.tokens = tokens
        self.offsets = nn.Parameter(std * torch.randn(tokens, width)) if learned else None

    def forward(self, x: Tensor, vector: Tensor | None = None) -> Tensor:
        if vector is None:
            vector = x.new_zeros(x.shape[0], x.shape[2])
        prefix = vector[:, None].expand(-1, self.tokens, -1)
        if self.offsets is not None:
            prefix = prefix + self.offsets
        return torch.cat([prefix.to(x.dtype), x], dim=1)


class DropPrefix(nn.Module):
    def __init__(self, prefix: int) -> None:
        super().__init__()
        self.prefix = prefix

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self.prefix :]


class KeepPrefix(nn.Module):
    def __init__(self, prefix: int) -> None:
        super().__init__()
        self.prefix = prefix

    def forward(self, x: Tensor) -> Tensor:
        return x[:, : self.prefix]


class CopyPrefix(nn.Module):
    def __init__(self, prefix: int) -> None:
        super().__init__()
        self.prefix = prefix

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        return torch.cat([source[:, : self.prefix], x], dim=1)


class ZeroPrefix(nn.Module):
    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.tokens = tokens

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, (0, 0, self.tokens, 0))
