"""The loss terms that a recipe attaches to a model's outputs."""

import torch
from torch import Tensor, nn

from archspec import Spec
from archspec_runtime.data.batches import Batch
from archspec_runtime.flow import clean, noised, outputs_of, per_image


class Objective:
    def __init__(self, spec: Spec) -> None:
        self.recipe = spec.train
        self.terms = {
            name: loss
            for name, loss in spec.train.losses.items()
            if loss.weight and loss.output in spec.graph.outputs
        }
        self.outputs = list(dict.fromkeys(loss.output for loss in self.terms.values()))

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        """Each weighted term for each image, as (terms, images). The loss is `.sum(0).mean()`."""
        z = noised(batch.x, batch.noise, batch.t)
        outputs = outputs_of(model, z, batch.t, batch.y, self.outputs)
        remaining = per_image(1 - batch.t).clamp_min(self.recipe.floor)
        rows = []
        for loss in self.terms.values():
            error = (clean(outputs[loss.output], z, batch.t, self.recipe) - batch.x) / remaining
            rows.append(loss.weight * error.square().flatten(1).mean(1))
        return torch.stack(rows)
