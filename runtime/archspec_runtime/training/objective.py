"""The loss terms that a recipe attaches to a model's outputs."""

import torch
from torch import Tensor, nn

from archspec import InputError, Spec
from archspec_runtime.data.batches import Batch
from archspec_runtime.diffusion.flow import clean, noised, outputs_of
from archspec_runtime.training.terms import Term, loss_term


class Objective:
    """Making one loads each teacher, so that a missing one stops a run before it starts."""

    def __init__(self, spec: Spec, device: torch.device) -> None:
        self.spec, self.losses = spec, spec.losses
        self.outputs = list(dict.fromkeys(loss.output for loss in self.losses.values()))
        self.weights = torch.tensor([loss.weight for loss in self.losses.values()], device=device)
        self.terms = {name: _term(name, spec, device) for name in self.losses}

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        """Each term for each image, unweighted, as (terms, images)."""
        z = noised(batch.x, batch.noise, batch.t)
        outputs = outputs_of(model, z, batch.t, batch.y, self.outputs)
        rows = []
        for name, loss in self.losses.items():
            output = outputs[loss.output]
            if loss.reads == "image":
                output = clean(output, z, batch.t, self.spec.train)
            rows.append(self.terms[name](output, batch).float().reshape(len(z), -1).mean(1))
        return torch.stack(rows)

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
