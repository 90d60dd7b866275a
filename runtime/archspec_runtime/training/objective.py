"""The loss terms that a recipe attaches to a model's outputs."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from archspec import InputError, Spec
from archspec_runtime.diffusion.batch import Batch
from archspec_runtime.diffusion.flow import noised
from archspec_runtime.diffusion.registry import process_of
from archspec_runtime.system.compiling import compiled
from archspec_runtime.system.execution import Execution
from archspec_runtime.training.terms import Term, is_pointwise, loss_term


class Objective:
    """Making one loads each teacher, so that a missing one stops a run before it starts."""

    def __init__(self, spec: Spec, device: torch.device) -> None:
        self.spec, self.losses = spec, spec.losses
        self.outputs = list(dict.fromkeys(loss.output for loss in self.losses.values()))
        self.images = [
            *{loss.output: None for loss in self.losses.values() if loss.reads == "image"}
        ]
        self.process = process_of(spec)
        self.weights = torch.tensor([loss.weight for loss in self.losses.values()], device=device)
        self.terms = {name: _term(name, spec, device) for name in self.losses}
        self.on_image = dict.fromkeys(self.losses, self._on_image)

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        """Each term for each image, unweighted, as (terms, images)."""
        z = noised(batch.x, batch.noise, batch.t)
        outputs, targets = self.process.predict(model, z, batch, self.outputs, self.images)
        rows = []
        for name, loss in self.losses.items():
            output, term = outputs[loss.output], self.terms[name]
            if loss.reads == "image":
                rows.append(self.on_image[name](term, output, targets[loss.output], z, batch))
            else:
                rows.append(term(output, batch).float().reshape(len(z), -1).mean(1))
        return torch.stack(rows)

    def compile(self, execution: Execution) -> None:
        """A term that goes pixel by pixel then takes a GPU one pass in each direction."""
        if execution.compiled and execution.device.type == "cuda":
            fast = compiled(self._on_image, execution.device, execution.precision)
            self.on_image |= {name: fast for name in self.losses if is_pointwise(self.losses[name])}

    def _on_image(
        self, term: Term, output: Tensor, target: Tensor, z: Tensor, batch: Batch
    ) -> Tensor:
        process = self.process
        aimed = replace(batch, target=target, divisor=process.divisor(batch.t))
        values = term(process.clean(output, z, batch.t), aimed)
        return process.reduce(values.float().reshape(len(z), -1))

    def total(self, terms: Tensor) -> Tensor:
        """Each image's loss."""
        return (self.weights[:, None] * terms).sum(0)


def _term(name: str, spec: Spec, device: torch.device) -> Term:
    try:
        return loss_term(spec.losses[name], spec, device)
    except InputError as error:
        setting = f"--set train.losses.{name}"
        hint = f"switch it off with {setting}.weight=0"
        if hasattr(spec.losses[name], "weights_file"):
            hint = f"give the weights with {setting}.weights_file=FILE, or {hint}"
        raise InputError(f"the loss `{name}`: {error}\n  hint: {hint}") from None
