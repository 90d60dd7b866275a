"""A model with its optimiser and EMAs, and the step that updates them."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from archspec import Spec
from archspec.estimate.training import StepPlan, even_micro_batches
from archspec.plugins import is_plugin
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.store.ema import tracked_emas
from archspec_runtime.store.schedule import Schedule
from archspec_runtime.store.weights_file import Weights
from archspec_runtime.system.cuda_graphs import CudaGraphs
from archspec_runtime.system.devices import is_out_of_memory, oom_hint
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.progress import say
from archspec_runtime.system.ranks import Ranks
from archspec_runtime.system.seeds import Stream, derived_seed
from archspec_runtime.training.initial_model import is_frozen
from archspec_runtime.training.memory import remedies, step_estimate
from archspec_runtime.training.metrics import step_metrics
from archspec_runtime.training.objective import Objective
from archspec_runtime.training.optimizer import Optimizer
from archspec_runtime.training.parallel import accumulating, distributed, full_tensor

_MAX_RANKS = 2**20


class Trainer:
    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        schedule: Schedule,
        execution: Execution,
        ranks: Ranks,
        plan: StepPlan | None = None,
    ) -> None:
        self.spec: Spec = objective.spec
        self.recipe, self.objective, self.schedule = self.spec.train, objective, schedule
        self.execution, self.ranks, self.step = execution, ranks, 0
        self.estimate = step_estimate(self.spec, execution, ranks.size)
        self.plan = plan or self.estimate.plan()
        settled = replace(self.spec, train=self.recipe.model_copy(update=vars(self.plan)))
        self.model = execution.prepare(model, self.spec.graph, self.plan.activation_checkpointing)
        objective.compile(execution)
        self.wrapped_model = distributed(self.model, settled, ranks, execution.precision)
        self._is_exchanging = False
        if isinstance(self.wrapped_model, nn.parallel.DistributedDataParallel):
            self.wrapped_model.register_forward_hook(self._note_exchange, always_call=True)
        self.weights: Weights = self.model.state_dict(keep_vars=True)
        self.buffers = [key for key, _ in self.model.named_buffers() if key in self.weights]
        self.frozen = {k: self.weights[k].clone() for k in self.buffers if is_frozen(k, self.spec)}
        self._hold_frozen()
        self.optimizer = Optimizer(self.model, self.spec)
        self.params = self.optimizer.params
        self.decays = tracked_emas(self.recipe)
        self.emas = {
            name: {key: param.detach().clone() for key, param in self.params.items()}
            for name in self.decays
        }
        has_plugin = any(map(is_plugin, objective.terms.values()))
        uses_cuda_graph = self.estimate.uses_cuda_graph(self.plan) and not has_plugin
        self.cuda_graphs = CudaGraphs(execution.device) if uses_cuda_graph else None
        self._recorded_gradients: dict[str, Tensor | None] = {}

    def batch_ranges(self) -> Iterator[range]:
        """The positions of this rank's examples, for each of the remaining steps."""
        size = self.recipe.batch_size
        for start in range(self.step * size, self.schedule.steps * size, size):
            yield self.ranks.share(range(start, start + size))

    def train_step(self, batch: Batch) -> dict[str, Tensor]:
        """Take one step. Gives metrics which, summed over the ranks, are those of the step."""
        self.step, self._is_exchanging = self.step + 1, False
        with oom_hint(lambda: remedies(self.estimate, self.plan)):
            while (terms := self._gradients(batch)) is None:
                self._halve_micro_batches()
            metrics = step_metrics(self.objective, terms, batch.t)
            return metrics | {"grad_norm": self._update() / self.ranks.size}

    def _gradients(self, batch: Batch) -> Tensor | None:
        """Gives the loss terms, or None if memory ran out and the step can be tried again."""
        place = self.step * _MAX_RANKS + self.ranks.rank
        torch.manual_seed(derived_seed(self.recipe.seed, Stream.DROPOUT, place))
        try:
            if not self.cuda_graphs:
                return self._forward_backward(**vars(batch))
            terms = self.cuda_graphs.run(
                self._recorded_forward_backward, **vars(replace(batch, host={}))
            )
            for key, gradient in self._recorded_gradients.items():
                self.params[key].grad = gradient
            return terms
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error) and self._can_retry():
                return None
            raise

    def _recorded_forward_backward(self, **batch: Any) -> Tensor:
        """A replay writes into the gradients that its recording made, whoever has let them go."""
        terms = self._forward_backward(**batch)
        self._recorded_gradients = {key: param.grad for key, param in self.params.items()}
        return terms

    def _forward_backward(self, **batch: Any) -> Tensor:
        self.optimizer.zero_grad()
        all_terms, count = [], self.plan.accumulation
        for number, micro_batch in enumerate(Batch(**batch).micro_batches(count), 1):
            try:
                with accumulating(self.wrapped_model, is_last=number == count):
                    with self.execution.autocast():
                        terms = self.objective(self.wrapped_model, micro_batch)
                    loss = self.objective.total(terms).sum() / self.recipe.batch_size
                    (loss * self.ranks.size).backward()
            finally:
                self._hold_frozen()
            all_terms.append(terms.detach())
        return torch.cat(all_terms, dim=1)

    def _note_exchange(self, ddp: Any, inputs: object, outputs: object) -> None:
        """DDP must exchange gradients from the end of the last micro-batch's forward pass."""
        if outputs is None:  # it failed, after sending this step's buffers
            ddp.require_forward_param_sync = False
        else:
            self._is_exchanging = ddp.require_backward_grad_sync and torch.is_grad_enabled()

    def _can_retry(self) -> bool:
        """Not where other ranks wait in an exchange, as under FSDP they do throughout."""
        is_alone = self.ranks.size == 1 or (self.plan.parallel == "ddp" and not self._is_exchanging)
        is_free = self.recipe.accumulation == "auto"
        return is_alone and is_free and self.plan.accumulation < self.estimate.max_micro_batches

    def _halve_micro_batches(self) -> None:
        count = even_micro_batches(self.estimate.share, 2 * self.plan.accumulation)
        self.plan = replace(self.plan, accumulation=min(count, self.estimate.max_micro_batches))
        self.cuda_graphs, self._recorded_gradients = None, {}
        say(f"Memory ran out at step {self.step}, which is taken again in {self.plan}.")
        gc.collect()  # a traceback may still hold the activations
        if self.execution.compiled:  # or the sizes that failed would count towards its limit
            torch.compiler.reset()

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self.optimizer.zero_grad()  # for their memory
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
        for name, ema in self.emas.items():
            torch._foreach_lerp_(list(ema.values()), [*params], 1 - self.decays[name](self.step))
        return full_tensor(norm)
