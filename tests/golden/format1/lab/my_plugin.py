"""An op with its layer, a loss and a solver."""

from itertools import pairwise

import torch
from torch import nn

import archspec
import archspec_runtime
from archspec import Cost, Layer, OpError, Tokens


class TokenMixLayer(nn.Module):
    def __init__(self, tokens, rank):
        super().__init__()
        self.down = nn.Linear(tokens, rank, bias=False)
        self.up = nn.Linear(rank, tokens, bias=False)

    def forward(self, x):  # (batch, tokens, width)
        return self.up(self.down(x.mT)).mT


class TokenMix(archspec.Op):
    """A low-rank linear layer across the tokens, as in MLP-Mixer."""

    rank: int = 8
    """Its inner size."""

    def infer(self, x: Tokens) -> Tokens:
        if not 0 < self.rank <= x.count:
            raise OpError("rank", f"{x.count} tokens cannot have rank {self.rank}", "lower it")
        return x

    def cost(self, x: Tokens) -> Cost:
        weights = 2 * x.count * self.rank
        return Cost(params=weights, macs=weights * x.width)

    def emit(self, x: Tokens) -> Layer:
        return Layer(TokenMixLayer, tokens=x.count, rank=self.rank)


class Power(archspec.Loss):
    """The mean of the predicted image's absolute error, to a power."""

    exponent: float = 1.5


@archspec_runtime.loss_term.register
def power(loss: Power, spec: archspec.Spec, device: torch.device):
    return lambda x, batch: (x - batch.x).abs() ** loss.exponent


@archspec_runtime.solver
def midpoint(velocity, z, times):
    for t, t_next in pairwise(times):
        step = t_next - t
        z = z + step * velocity(z + step / 2 * velocity(z, t), t + step / 2)
    return z
