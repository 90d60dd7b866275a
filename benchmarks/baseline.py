"""JiT written by hand and run as its authors run it: the peer that archspec is timed against.

Each block is compiled, compute is bf16 under autocast, attention is explicit products with float32
scores, AdamW has its default implementation, two EMAs are updated tensor by tensor, and CFG makes
two passes at every evaluation. The tests hold this file to the official code's results.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

FLOOR = 0.05


def frequencies(count: int) -> Tensor:
    return 10000 ** (-torch.arange(count) / count)


def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return x * (1 + scale[:, None]) + shift[:, None]


def rotate(x: Tensor, angles: Tensor) -> Tensor:
    a, b = x.unflatten(-1, (-1, 2)).unbind(-1)
    return x * angles[0] + torch.stack([-b, a], dim=-1).flatten(-2) * angles[1]


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return (self.weight * wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(
            x.dtype
        )


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, hidden = heads, 8 * width // 3
        self.norm1 = Norm(width)
        self.q_norm, self.k_norm = Norm(width // heads), Norm(width // heads)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm2 = Norm(width)
        self.w12, self.w3 = nn.Linear(width, 2 * hidden), nn.Linear(hidden, width)
        self.modulation = nn.Linear(width, 6 * width)

    def forward(self, x: Tensor, c: Tensor, angles: Tensor) -> Tensor:
        shift1, scale1, gate1, shift2, scale2, gate2 = self.modulation(F.silu(c)).chunk(6, dim=-1)
        qkv = self.qkv(modulate(self.norm1(x), shift1, scale1))
        q, k, v = qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        q, k = rotate(self.q_norm(q), angles), rotate(self.k_norm(k), angles)
        with torch.autocast("cuda" if x.is_cuda else "cpu", enabled=False):
            scores = q.float() @ k.float().mT * q.shape[-1] ** -0.5
        x = x + gate1[:, None] * self.proj((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        a, b = self.w12(modulate(self.norm2(x), shift2, scale2)).chunk(2, dim=-1)
        return x + gate2[:, None] * self.w3(F.silu(a) * b)


class JiT(nn.Module):
    def __init__(
        self,
        image_size: int,
        patch: int,
        width: int,
        heads: int,
        depth: int,
        bottleneck: int,
        classes: int,
        context_tokens: int,
        context_start: int,
    ) -> None:
        super().__init__()
        self.patch, self.side, self.classes = patch, image_size // patch, classes
        self.context_start = context_start
        self.context = nn.Parameter(0.02 * torch.randn(1, context_tokens, width))
        self.time = nn.Sequential(nn.Linear(256, width), nn.SiLU(), nn.Linear(width, width))
        self.label = nn.Embedding(classes + 1, width)
        self.narrow = nn.Conv2d(3, bottleneck, patch, patch, bias=False)
        self.widen = nn.Conv2d(bottleneck, width, 1)
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.norm, self.out = Norm(width), nn.Linear(width, 3 * patch**2)
        self.modulation = nn.Linear(width, 2 * width)

        places = torch.arange(self.side**2)[:, None]
        rows, cols = places // self.side, places % self.side
        waves = [
            f(place * frequencies(width // 4))
            for place in (cols, rows)
            for f in (torch.sin, torch.cos)
        ]
        turns = torch.cat([place * frequencies(width // heads // 4) for place in (rows, cols)], -1)
        turns = F.pad(turns.repeat_interleave(2, dim=-1), (0, 0, context_tokens, 0))
        angles = torch.stack([turns.cos(), turns.sin()])
        self.positions = nn.Buffer(torch.cat(waves, dim=-1), persistent=False)
        self.with_context = nn.Buffer(angles, persistent=False)
        self.without_context = nn.Buffer(angles[:, context_tokens:].clone(), persistent=False)
        self.frequencies = nn.Buffer(frequencies(128), persistent=False)

    def load_official(self, weights: dict[str, Tensor]) -> None:
        """The layers above are declared in the order of an official checkpoint."""
        tensors = [tensor for key, tensor in weights.items() if key != "net.pos_embed"]
        self.load_state_dict(dict(zip(self.state_dict(), tensors, strict=True)))

    def forward(self, z: Tensor, t: Tensor, y: Tensor) -> Tensor:
        phases, label = t[:, None] * self.frequencies, self.label(y)
        c = self.time(torch.cat([phases.cos(), phases.sin()], dim=-1)) + label
        x = self.widen(self.narrow(z)).flatten(2).mT
        x += self.positions
        angles = self.without_context
        for index, block in enumerate(self.blocks):
            if index == self.context_start:
                x, angles = torch.cat([label[:, None] + self.context, x], 1), self.with_context
            x = block(x, c, angles)
        shift, scale = self.modulation(F.silu(c)).chunk(2, dim=-1)
        x = self.out(modulate(self.norm(x[:, -(self.side**2) :]), shift, scale))
        x = x.reshape(-1, self.side, self.side, self.patch, self.patch, 3)
        return x.permute(0, 5, 1, 3, 2, 4).reshape(z.shape)


def loss(model: nn.Module, x: Tensor, y: Tensor, t: Tensor, noise: Tensor) -> Tensor:
    times = t.view(-1, 1, 1, 1)
    z = times * x + (1 - times) * noise
    return ((model(z, t, y) - x) / (1 - times).clamp_min(FLOOR)).square().mean()


class Trainer:
    def __init__(self, model: nn.Module, bf16: bool) -> None:
        self.model, self.bf16 = model, bf16
        self.optimizer = torch.optim.AdamW(model.parameters(), 2e-4, (0.9, 0.95), weight_decay=0)
        self.emas = {d: [p.detach().clone() for p in model.parameters()] for d in (0.9999, 0.9996)}

    def step(self, x: Tensor, y: Tensor, t: Tensor, noise: Tensor) -> None:
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16):
            value = loss(self.model, x, y, t, noise)
        self.optimizer.zero_grad()
        value.backward()
        self.optimizer.step()
        for decay, ema in self.emas.items():
            for average, param in zip(ema, self.model.parameters(), strict=True):
                average.mul_(decay).add_(param.detach(), alpha=1 - decay)


@torch.no_grad()
def heun(model: JiT, z: Tensor, y: Tensor, steps: int, cfg: float) -> Tensor:
    """Guided on 0.1 < t < 1."""

    def velocity(z: Tensor, t: float) -> Tensor:
        times = z.new_full((len(z),), t)
        labels = y, torch.full_like(y, model.classes)
        conditional, null = ((model(z, times, c) - z) / max(1 - t, FLOOR) for c in labels)
        return null + (cfg if 0.1 < t < 1 else 1) * (conditional - null)

    for t, t_next in pairwise(i / steps for i in range(steps + 1)):
        v = velocity(z, t)
        if t_next < 1:
            v = (v + velocity(z + (t_next - t) * v, t_next)) / 2
        z = z + (t_next - t) * v
    return z
