"""A model with its optimiser and averages, and the step that updates them."""

from collections.abc import Iterator

import torch
from torch import Tensor

from archspec import Spec, build
from archspec_runtime.data.batches import Batch
from archspec_runtime.execution import Execution
from archspec_runtime.seeds import Stream, word
from archspec_runtime.training.objective import Objective
from archspec_runtime.training.schedule import Schedule, ema_decay

Weights = dict[str, Tensor]

_MOMENTS = ("exp_avg", "exp_avg_sq", "step")


class Trainer:
    def __init__(
        self, spec: Spec, schedule: Schedule, execution: Execution, objective: Objective
    ) -> None:
        self.spec, self.recipe, self.schedule, self.execution = (
            spec,
            spec.train,
            schedule,
            execution,
        )
        self.objective = objective
        self.step = 0
        torch.manual_seed(word(self.recipe.seed, Stream.WEIGHTS))
        self.model = execution.prepare(build(spec), spec.graph)
        self.params = dict(self.model.named_parameters())
        self.emas = {
            decay: {key: param.detach().clone() for key, param in self.params.items()}
            for decay in self.recipe.ema
        }
        # Decay shrinks matrices and tables, but no bias or gain.
        groups = [
            {
                "params": [p for p in self.params.values() if (p.ndim > 1) == decays],
                "weight_decay": rate,
            }
            for decays, rate in ((True, self.recipe.weight_decay), (False, 0.0))
        ]
        self.optimizer = torch.optim.AdamW(groups, betas=self.recipe.betas, fused=True)

    def spans(self) -> Iterator[range]:
        """The positions of each batch that the remaining steps will take."""
        size, parts = self.recipe.batch_size, self.recipe.accumulation
        for start in range(self.step * size, self.schedule.steps * size, size):
            for part in range(parts):
                yield range(start + size * part // parts, start + size * (part + 1) // parts)

    def advance(self, batches: Iterator[Batch]) -> dict[str, Tensor]:
        """Take one step. Gives its loss, each term of that, and the gradient's norm."""
        step, terms = self.step + 1, []
        torch.manual_seed(word(self.recipe.seed, Stream.DROPOUT, step))
        self.optimizer.zero_grad()
        for _ in range(self.recipe.accumulation):
            with self.execution.autocast():
                share = self.objective(self.model, next(batches)) / self.recipe.batch_size
            self.objective.total(share).sum().backward()
            terms.append(share.detach().sum(1))
        trained = [param for param in self.params.values() if param.grad is not None]
        norm = torch.nn.utils.get_total_norm([param.grad for param in trained], foreach=None)
        if self.recipe.grad_clip:
            torch.nn.utils.clip_grads_with_norm_(trained, self.recipe.grad_clip, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = self.schedule.lr(step)
        self.optimizer.step()
        with torch.no_grad():
            for decay, ema in self.emas.items():
                weight = 1 - ema_decay(decay, step)
                torch._foreach_lerp_(list(ema.values()), list(self.params.values()), weight)
        self.step, losses = step, torch.stack(terms).sum(0)
        by_term = {
            f"loss_{name}": loss for name, loss in zip(self.objective.terms, losses, strict=True)
        }
        return {"loss": self.objective.total(losses[:, None])[0], **by_term, "grad_norm": norm}

    def state(self) -> dict[str, Weights]:
        """Everything that a checkpoint holds, in named sets that are keyed by node path."""
        weights, moments = self.model.state_dict(), self.optimizer.state
        return {
            **{f"ema {decay}": weights | ema for decay, ema in self.emas.items()},
            "raw": weights,
            **{
                f"adamw {name}": {
                    k: moments[p][name] for k, p in self.params.items() if p in moments
                }
                for name in _MOMENTS
            },
        }

    def restore(self, state: dict[str, Weights], step: int) -> None:
        self.step = step
        self.model.load_state_dict(state["raw"])
        for decay, ema in self.emas.items():
            for key, average in ema.items():
                average.copy_(state[f"ema {decay}"][key])
        for key in state["adamw step"]:
            self.optimizer.state[self.params[key]] = {
                name: state[f"adamw {name}"][key].to(self.execution.device, copy=True)
                for name in _MOMENTS
            }
