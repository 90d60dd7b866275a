"""A model with its optimiser and averages, and the step that updates them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from archspec import Spec
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.store.schedule import Schedule, ema_decay
from archspec_runtime.store.weights_file import Weights, WeightsFile
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.ranks import Ranks
from archspec_runtime.system.seeds import Stream, word
from archspec_runtime.training.objective import Objective
from archspec_runtime.training.optimizer import Optimizer
from archspec_runtime.training.parallel import accumulating, distributed, placed_like, whole
from archspec_runtime.training.start import is_frozen

TIME_RANGES = 5  # the loss is also logged for each of this many even ranges of t
_MAX_RANKS = 2**20


class Trainer:
    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        schedule: Schedule,
        execution: Execution,
        ranks: Ranks,
    ) -> None:
        self.spec: Spec = objective.spec
        self.recipe, self.objective, self.schedule = self.spec.train, objective, schedule
        self.execution, self.ranks, self.step = execution, ranks, 0
        self.model = execution.prepare(model, self.spec.graph, self.recipe.activation_checkpointing)
        self.caller = distributed(self.model, self.spec, ranks)
        self.weights: Weights = self.model.state_dict(keep_vars=True)
        self.buffers = [key for key, _ in self.model.named_buffers() if key in self.weights]
        self.frozen = {k: self.weights[k].clone() for k in self.buffers if is_frozen(k, self.spec)}
        self._hold_frozen()
        self.optimizer = Optimizer(self.model, self.spec)
        self.params = self.optimizer.params
        self.emas = {
            decay: {key: param.detach().clone() for key, param in self.params.items()}
            for decay in self.recipe.ema
        }

    def spans(self) -> Iterator[range]:
        """The positions of this rank's examples, for each of the remaining steps."""
        size = self.recipe.batch_size
        for start in range(self.step * size, self.schedule.steps * size, size):
            yield self.ranks.share(range(start, start + size))

    def advance(self, batch: Batch) -> dict[str, Tensor]:
        """Take one step. Gives figures which, summed over the ranks, are those of the step."""
        self.step += 1
        place = self.step * _MAX_RANKS + self.ranks.rank
        torch.manual_seed(word(self.recipe.seed, Stream.DROPOUT, place))
        self.optimizer.zero_grad()
        parts = []
        for number, part in enumerate(batch.parts(self.recipe.accumulation), 1):
            with accumulating(self.caller, is_last=number == self.recipe.accumulation):
                with self.execution.autocast():
                    terms = self.objective(self.caller, part)
                loss = self.objective.total(terms).sum() / self.recipe.batch_size
                (loss * self.ranks.size).backward()
            parts.append(terms.detach())
            self._hold_frozen()
        figures = self._figures(torch.cat(parts, dim=1), batch.t)
        return figures | {"grad_norm": self._update() / self.ranks.size}

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self.model.eval()
        with self.execution.autocast(), self.execution.eagerly():
            yield
        self.model.train()
        self._hold_frozen()

    @torch.no_grad()
    def _hold_frozen(self) -> None:
        """A frozen layer with buffers runs as in sampling, and what it still moves goes back."""
        for key, value in self.frozen.items():
            self.model.get_submodule(key.rpartition(".")[0]).eval()
            self.model.get_buffer(key).copy_(value)

    @torch.no_grad()
    def _update(self) -> Tensor:
        params = list(self.params.values())
        norm = torch.nn.utils.get_total_norm([p.grad for p in params if p.grad is not None])
        if self.recipe.grad_clip:
            torch.nn.utils.clip_grads_with_norm_(params, self.recipe.grad_clip, norm)
        self.optimizer.step(self.schedule.lr(self.step))
        for decay, ema in self.emas.items():
            torch._foreach_lerp_(list(ema.values()), [*params], 1 - ema_decay(decay, self.step))
        return whole(norm)

    def _figures(self, terms: Tensor, t: Tensor) -> dict[str, Tensor]:
        losses, size = self.objective.total(terms), self.recipe.batch_size
        ranges = (t * TIME_RANGES).long().clamp_max(TIME_RANGES - 1)
        is_in = ranges == torch.arange(TIME_RANGES, device=t.device)[:, None]
        by_term = zip(self.objective.terms, terms.sum(1) / size, strict=True)
        return {
            "loss": losses.sum() / size,
            **{f"loss_{name}": loss for name, loss in by_term},
            "t_losses": (is_in * losses).sum(1),
            "t_counts": is_in.sum(1).float(),
        }

    def state(self) -> dict[str, Weights]:
        """A copy of all that a checkpoint holds, in named sets. Only the first rank keeps it."""

        def copied(weights: Weights) -> Weights:
            gathered = ((key, whole(tensor.detach())) for key, tensor in weights.items())
            return {key: x.to("cpu", copy=True) for key, x in gathered if self.ranks.is_first}

        # A layer may have put a new tensor in a buffer's place.
        raw = copied(self.weights | {key: self.model.get_buffer(key) for key in self.buffers})
        return {
            **{f"ema {decay}": raw | copied(ema) for decay, ema in self.emas.items()},
            "raw": raw,
            **{name: copied(moments) for name, moments in self.optimizer.state().items()},
        }

    @torch.no_grad()
    def restore(self, checkpoint: WeightsFile) -> None:
        self.step = checkpoint.step
        sets = {"raw": self.weights, **{f"ema {decay}": ema for decay, ema in self.emas.items()}}
        for name, weights in sets.items():
            stored = checkpoint.read(name)
            for key, tensor in weights.items():
                tensor.copy_(placed_like(stored[key], tensor))
        self.frozen = {key: self.weights[key].clone() for key in self.frozen}
        for name in self.optimizer.state():
            for key, value in checkpoint.read(name).items():
                self.optimizer.restore(name, key, placed_like(value, self.params[key]))
