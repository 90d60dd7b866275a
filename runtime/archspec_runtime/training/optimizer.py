"""The update of the weights: AdamW, with or without Muon on the matrices inside blocks."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from archspec import Spec
from archspec.graph.ties import stored_keys
from archspec_runtime.store.weights_file import Weights
from archspec_runtime.training.parallel import full_tensor, placed_like

_STATE = {"adamw": ("exp_avg", "exp_avg_sq", "step"), "muon": ("momentum_buffer",)}


class Optimizer:
    def __init__(self, model: nn.Module, spec: Spec) -> None:
        recipe = spec.train
        trained = {key: p for key, p in model.named_parameters() if p.requires_grad}
        self.params = _as_stored(trained, spec)
        is_muon = recipe.optimizer == "muon"
        matrices = _as_stored(_block_matrices(model, spec), spec) if is_muon else {}
        rest = [p for key, p in self.params.items() if key not in matrices]
        # Decay shrinks matrices and tables, but no bias or gain.
        groups: list[dict[str, Any]] = [
            {"params": [p for p in rest if p.ndim > 1], "weight_decay": recipe.weight_decay},
            {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0},
        ]
        self.parts: dict[str, AdamW | Muon] = {"adamw": AdamW(groups, recipe.betas)}
        if matrices:
            self.parts["muon"] = Muon(list(matrices.values()), recipe.weight_decay)

    def zero_grad(self) -> None:
        """Not the model's own: after a validation, FSDP shows it copies of the weights."""
        for param in self.params.values():
            param.grad = None

    def step(self, lr: float) -> None:
        for part in self.parts.values():
            for group in part.param_groups:
                group["lr"] = lr
            part.step()

    def state(self) -> dict[str, Weights]:
        """In named sets, such as `adamw exp_avg`. A weight has entries once it has had a step."""
        return {
            f"{name} {field}": {
                key: part.state[p][field] for key, p in self.params.items() if p in part.state
            }
            for name, part in self.parts.items()
            for field in _STATE[name]
        }

    def restore(self, set_name: str, key: str, value: Tensor) -> None:
        name, field = set_name.split()
        self.parts[name].state[self.params[key]][field] = value


class AdamW:
    """torch's fused update. Its own class imports the compiler, which doubles an eager start."""

    def __init__(self, param_groups: list[dict[str, Any]], betas: tuple[float, float]) -> None:
        self.param_groups, self.betas = param_groups, betas
        self.state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)

    @torch.no_grad()
    def step(self) -> None:
        for group in self.param_groups:
            params = [p for p in group["params"] if p.grad is not None]
            states = list(map(self._state_of, params))
            adamw(
                params,
                grads=[p.grad for p in params],
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                lr=group["lr"],
                weight_decay=group["weight_decay"],
                beta1=self.betas[0],
                beta2=self.betas[1],
                eps=1e-8,
                fused=True,
                amsgrad=False,
                maximize=False,
            )

    def _state_of(self, param: Tensor) -> dict[str, Tensor]:
        if not (state := self.state[param]):
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(param), torch.zeros_like(param)
            state["step"] = torch.zeros((), dtype=torch.float32, device=param.device)
        return state


class Muon:
    """torch's update, at its defaults. On shards, its own class communicates for each product."""

    momentum, dtype = 0.95, torch.bfloat16

    def __init__(self, matrices: list[Tensor], weight_decay: float) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": matrices}]
        self.weight_decay = weight_decay
        self.state: dict[Tensor, dict[str, Tensor]] = defaultdict(dict)

    @torch.no_grad()
    def step(self) -> None:
        [group] = self.param_groups
        for param in (p for p in group["params"] if p.grad is not None):
            if not (state := self.state[param]):
                state["momentum_buffer"] = torch.zeros_like(param)
            average = state["momentum_buffer"].lerp_(param.grad, 1 - self.momentum)
            update = _orthogonalised(
                full_tensor(param.grad.lerp(average, self.momentum).to(self.dtype))
            )
            scale = 0.2 * max(param.shape) ** 0.5  # as large as AdamW's, so one rate serves both
            param.mul_(1 - group["lr"] * self.weight_decay)
            param.add_(placed_like(update, param), alpha=-group["lr"] * scale)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps X <- aX + (bG + cG^2)X, where G = XX^T is the smaller square."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if is_tall else x


def _as_stored[T](weights: dict[str, T], spec: Spec) -> dict[str, T]:
    """Each shared weight once, under the key of its first use."""
    return {stored: weights[key] for key, stored in stored_keys(spec.graph, weights).items()}


def _block_matrices(model: nn.Module, spec: Spec) -> Weights:
    return {
        f"{key}.weight": layer.weight
        for block in spec.graph.blocks
        for key, layer in model.get_submodule(block.key).named_modules(prefix=block.key)
        if isinstance(layer, nn.Linear) and layer.weight.requires_grad
    }
