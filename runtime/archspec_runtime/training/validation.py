"""The loss on fixed images, times and noise, which is comparable from step to step."""

import math

import torch

from archspec import InputError, Spec
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.data.sources import open_data, open_source
from archspec_runtime.training.trainer import Trainer


class Validation:
    def __init__(self, spec: Spec, training: Dataset) -> None:
        recipe = spec.train
        if recipe.val_data is not None:
            held_out = open_data(recipe.val_data)
            if spec.classes and held_out.class_names != training.class_names:
                raise InputError(f"{recipe.val_data} and {recipe.data} have different classes")
            self.description = recipe.val_data
        else:
            found = open_source(str(recipe.data), "val") if recipe.val_every else None
            fits = found and (not spec.classes or found.class_names == training.class_names)
            held_out = found if fits and isinstance(found, Dataset) else training
            self.description = "training images" if held_out is training else "held-out images"
        # The same for every seed, so that runs can be compared; but not what seed 0 trains on.
        fixed = recipe.model_copy(update={"seed": 2**63, "flip": False, "label_dropout": 0.0})
        self.examples, self.count = Examples(held_out, spec, fixed), recipe.val_images
        held_out.pixels(0, spec.image)

    @torch.no_grad()
    def loss(self, trainer: Trainer) -> float:
        """Of the trained weights, not of an average. Each rank makes the same number of passes."""
        ranks, recipe = trainer.ranks, trainer.recipe
        count = max(self.count, ranks.size)
        passes = min(
            math.ceil(count * recipe.accumulation / recipe.batch_size), count // ranks.size
        )
        spans = [range(count * i // passes, count * (i + 1) // passes) for i in range(passes)]
        batches = ranks.each(
            lambda: list(self.examples.batches(map(ranks.share, spans), ranks.device))
        )
        trainer.model.eval()
        with trainer.execution.autocast(), trainer.execution.eagerly():
            losses = [trainer.objective.total(trainer.objective(trainer.model, b)) for b in batches]
        trainer.model.train()
        return float(ranks.summed(torch.cat(losses).sum())) / count
