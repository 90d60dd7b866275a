from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from archspec.nn.embeddings import constant_buffer, grid_coords
from archspec.nn.grid import Grid, depth_to_space, space_to_depth
from archspec.nn.norms import CosineQueries, RMSNorm, UnitLength
from archspec.nn.rope import PerHeadRope, Rope
from archspec.tuning import FEW_TOKENS_TO_SAMPLE, FEW_TOKENS_TO_TRAIN


class _Heads(nn.Module):
    """What every pattern of attention does to q, k and v first."""

    def __init__(
        self,
        width: int,
        heads: int,
        grid: Grid,
        prefix: int = 0,
        qk_norm: str = "none",
        rope: str = "none",
        rope_span: float = 0.0,
        kv_heads: int = 0,
    ) -> None:
        super().__init__()
        self.heads, self.kv_heads, self.grid, self.prefix = heads, kv_heads or heads, grid, prefix
        head = width // heads
        self.q_norm: nn.Module
        self.k_norm: nn.Module
        self.rope: nn.Module
        if qk_norm == "cosine":
            self.q_norm, self.k_norm = CosineQueries(heads), UnitLength()
        else:
            norm = RMSNorm if qk_norm == "rms" else nn.Identity
            self.q_norm, self.k_norm = norm(head), norm(head)
        if rope == "none":
            self.rope = nn.Identity()
        elif rope == "per_head":
            self.rope = PerHeadRope(head, self.kv_heads, grid, prefix)
        else:
            self.rope = Rope(head, grid, prefix, rope_span, rope == "axial_and_prefix")

    def split(self, qkv: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each is (B, heads, N, head width)."""
        counts = [self.heads, self.kv_heads, self.kv_heads]
        q, k, v = (x.transpose(1, 2) for x in qkv.unflatten(-1, (sum(counts), -1)).split(counts, 2))
        q, k = self.rope(self.q_norm(q)), self.rope(self.k_norm(k))
        if (group := self.heads // self.kv_heads) > 1:
            k, v = (x[:, :, None].expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (k, v))
        return q, k, v

    def on_grid(self, x: Tensor) -> Tensor:
        return x[:, :, self.prefix :] if self.prefix else x

    def with_prefix(self, grid: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """The output: what the prefix takes from all tokens, then the grid's own result."""
        if self.prefix:
            grid = torch.cat([_dense(q[:, :, : self.prefix], k, v), grid], dim=2)
        return _joined(grid)


class Attend(_Heads):
    def __init__(self, width: int, scores: bool = False, **heads: Any) -> None:
        super().__init__(width, **heads)
        self.scores = scores

    def forward(self, qkv: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        if not self.scores:
            return _joined(_dense(*self.split(qkv)))
        mixed, logits = _manual_attention(*self.split(qkv))
        return _joined(mixed), logits[..., self.prefix :, self.prefix :]


class AttendWindows(_Heads):
    def __init__(self, width: int, window: int, shifted: bool, **heads: Any) -> None:
        super().__init__(width, **heads)
        self.window, self.shift = window, shifted * window // 2
        # Rolling the grid brings its far edges into one window, where they must not meet.
        is_wrapped = self._windows((grid_coords(self.grid) < self.shift)[None, None])[0]
        apart = (is_wrapped[:, :, None] != is_wrapped[:, None]).any(-1)
        mask = F.pad(torch.where(apart, -torch.inf, 0.0), (self.prefix, 0))
        self.mask = constant_buffer(mask) if self.shift else None

    def _windows(self, x: Tensor) -> Tensor:
        """(B, heads, N, C) as (B * heads, windows, window², C)."""
        x = x.flatten(0, 1).unflatten(1, self.grid)
        x = x.roll((-self.shift, -self.shift), (1, 2)) if self.shift else x
        return space_to_depth(x, self.window).unflatten(-1, (self.window**2, -1))

    def _seen(self, x: Tensor) -> Tensor:
        """The keys or the values of each window: the prefix's, then its own."""
        own = self._windows(self.on_grid(x))
        if not self.prefix:
            return own
        prefix = x[:, :, None, : self.prefix].flatten(0, 1).expand(-1, own.shape[1], -1, -1)
        return torch.cat([prefix, own], dim=2)

    def forward(self, qkv: Tensor) -> Tensor:
        q, k, v = self.split(qkv)
        x = _dense(self._windows(self.on_grid(q)), self._seen(k), self._seen(v), self.mask)
        tiles = self.grid[0] // self.window, self.grid[1] // self.window
        x = depth_to_space(x.flatten(2), tiles, self.window)
        x = x.roll((self.shift, self.shift), (1, 2)) if self.shift else x
        return self.with_prefix(x.flatten(1, 2).unflatten(0, (-1, self.heads)), q, k, v)


class SparseHeads(_Heads):
    """Attention over chosen keys. The runtime may put a kernel in the place of `attend`."""

    def __init__(self, width: int, **heads: Any) -> None:
        super().__init__(width, **heads)
        self.attend = sparse

    def over(self, qkv: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the logits of `keys`."""
        q, k, v = self.split(qkv)
        mixed, logits = self.attend(self.on_grid(q), k, v, keys)
        return self.with_prefix(mixed, q, k, v), logits


class AttendNeighbours(SparseHeads):
    def __init__(self, width: int, side: int, **heads: Any) -> None:
        super().__init__(width, **heads)
        last = torch.tensor(self.grid, device="cpu") - side
        corners = (grid_coords(self.grid) - side // 2).clamp_min(0).minimum(last)
        rows, cols = (corners[:, None] + grid_coords((side, side))).unbind(-1)
        self.keys = constant_buffer(rows * self.grid[1] + cols)

    def forward(self, qkv: Tensor) -> Tensor:
        return self.over(qkv, self.keys)[0]


class AttendKeys(SparseHeads):
    def __init__(self, width: int, top_k: int, rank: bool = False, **heads: Any) -> None:
        super().__init__(width, **heads)
        self.top_k, self.rank = top_k, rank

    def forward(self, qkv: Tensor, keys: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        keys = keys[..., : self.top_k]
        mixed, logits = self.over(qkv, keys)
        if not self.rank:
            return mixed
        return mixed, keys.gather(-1, logits.detach().argsort(dim=-1, descending=True))


class ChildKeys(nn.Module):
    def __init__(self, grid: Grid, whole: int, single: int) -> None:
        super().__init__()
        self.whole, self.single = whole, single
        fine = grid_coords((2 * grid[0], 2 * grid[1]))
        numbers = torch.arange(len(fine), device="cpu").view(1, 2 * grid[0], -1, 1)
        self.family = constant_buffer(
            space_to_depth(numbers, 2)[0].int()
        )  # each coarse token's four children
        self.parent = constant_buffer(fine[:, 0] // 2 * grid[1] + fine[:, 1] // 2)
        self.place = constant_buffer(fine[:, :1] % 2 * 2 + fine[:, 1:] % 2)

    def forward(self, scores: Tensor) -> Tensor:
        best = scores.detach().topk(self.whole + self.single).indices[:, :, self.parent]
        whole, single = best.split([self.whole, self.single], dim=-1)
        return torch.cat([self.family[whole].flatten(-2), self.family[single, self.place]], dim=-1)


def _manual_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Attention as two explicit products, and its logits. A softmax sums in float32 anyway."""
    logits = (q * q.shape[-1] ** -0.5) @ k.mT
    logits = logits if mask is None else logits + mask
    return logits.softmax(-1).to(v.dtype) @ v, logits


def _dense(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    few = (
        FEW_TOKENS_TO_TRAIN
        if q.requires_grad
        else FEW_TOKENS_TO_SAMPLE * (q.dtype == torch.bfloat16)
    )
    mask = None if mask is None else mask.to(q.dtype)[None]  # cuDNN takes only four dimensions
    if q.is_cpu and q.shape[2] <= few:
        return _manual_attention(q, k, v, mask)[0]
    return F.scaled_dot_product_attention(q, k, v, mask)


def sparse(q: Tensor, k: Tensor, v: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Each query against its own keys, which are (B, heads, N, count) or (N, count).

    If k and v are longer than q, they start with a prefix. Every query sees it too, and it has no
    part in the numbering of `keys` or in the logits that come back.
    """
    batch, heads, tokens, _ = k.shape
    prefix = tokens - q.shape[2]
    starts = tokens * torch.arange(batch * heads, device=q.device).view(batch, heads, 1, 1)
    rows = keys + (starts + prefix)
    own_k, own_v = (_picked(x.flatten(0, 2), rows) for x in (k, v))  # (B, heads, N, count, C)
    if not prefix:
        mixed, logits = _manual_attention(q.unsqueeze(3), own_k, own_v)
        return mixed.squeeze(3), logits.squeeze(3)
    q = q * q.shape[-1] ** -0.5
    logits = (q.unsqueeze(3) @ own_k.mT).squeeze(3)
    shares = torch.cat([q @ k[:, :, :prefix].mT, logits], dim=-1).softmax(-1).to(v.dtype)
    mixed = (shares[..., None, prefix:] @ own_v).squeeze(3)
    return mixed + shares[..., :prefix] @ v[:, :, :prefix], logits


def _picked(table: Tensor, rows: Tensor) -> Tensor:
    """A CPU sums the gradient of `gather` twice as fast. A GPU would sum it in no fixed order."""
    if not table.is_cpu:
        return F.embedding(rows, table)
    return table.gather(0, rows.reshape(-1, 1).expand(-1, table.shape[1])).unflatten(0, rows.shape)


def _joined(heads: Tensor) -> Tensor:
    return heads.transpose(1, 2).flatten(2)
