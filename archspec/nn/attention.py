import torch
import torch.nn.functional as F
from torch import Tensor, nn

from archspec.nn.embeddings import fixed, grid_angles
from archspec.nn.grid import Grid
from archspec.nn.norms import RMSNorm

# Up to here, two batched products beat the backward pass of the CPU's fused kernel.
_FEW_TOKENS = 320


class Rope(nn.Module):
    """Axial rotary positions. Channel j pairs with channel j + width / 2, and the prefix is still.

    Pairing halves is the same function as pairing neighbours with q and k's channels reordered,
    and it reads memory in runs.
    """

    def __init__(self, width: int, grid: Grid, prefix: int) -> None:
        super().__init__()
        angles = F.pad(torch.cat(grid_angles(grid, width // 4), dim=-1), (0, 0, prefix, 0))
        self.cos, self.sin = fixed(angles.cos()), fixed(angles.sin())

    def forward(self, x: Tensor) -> Tensor:
        a, b = x.chunk(2, dim=-1)
        turned = [a * self.cos - b * self.sin, b * self.cos + a * self.sin]
        return torch.cat([half.to(x.dtype) for half in turned], dim=-1)


class Attend(nn.Module):
    def __init__(
        self,
        width: int,
        heads: int,
        grid: Grid,
        prefix: int,
        qk_norm: str = "none",
        rope: str = "none",
        scores: bool = False,
    ) -> None:
        super().__init__()
        self.heads, self.prefix, self.scores = heads, prefix, scores
        norm = RMSNorm if qk_norm == "rms" else nn.Identity
        self.q_norm, self.k_norm = norm(width // heads), norm(width // heads)
        self.rope = Rope(width // heads, grid, prefix) if rope == "axial" else nn.Identity()

    def forward(self, qkv: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        q, k, v = (
            part.transpose(1, 2) for part in qkv.unflatten(-1, (3, self.heads, -1)).unbind(2)
        )
        q, k = self.rope(self.q_norm(q)), self.rope(self.k_norm(k))  # (B, heads, N, head width)
        if self.scores or (q.is_cpu and q.requires_grad and q.shape[2] <= _FEW_TOKENS):
            logits = (q @ k.mT).float() * q.shape[-1] ** -0.5
            mixed = logits.softmax(-1).to(v.dtype) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v)
        x = mixed.transpose(1, 2).flatten(2)
        return (x, logits[..., self.prefix :, self.prefix :]) if self.scores else x
