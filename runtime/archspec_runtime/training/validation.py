"""The loss on fixed images, times and noise, which is comparable from step to step."""

import math
from dataclasses import replace

import numpy as np
import torch

from archspec import InputError, Spec
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.dataset import Dataset, Source
from archspec_runtime.data.sources import open_data, open_source
from archspec_runtime.training.trainer import Trainer


class Validation:
    def __init__(self, spec: Spec, training: Dataset) -> None:
        recipe = spec.train
        found: Source | None = None
        if recipe.val_data is not None:
            found = open_data(recipe.val_data)
        elif recipe.val_every:
            found = open_source(str(recipe.data), "val")
        held_out, self.description = training, "training images"
        if isinstance(found, Dataset):
            numbers = {name: number for number, name in enumerate(training.class_names)}
            others = [name for name in found.class_names or ["no class"] if name not in numbers]
            if not spec.classes or not others:
                labels = np.array([numbers.get(name, 0) for name in found.class_names] or [0])
                held_out = replace(found, labels=labels[found.labels])
                self.description = "held-out images"
            elif recipe.val_data is not None:
                raise InputError(f"{recipe.val_data} has `{others[0]}`, which {recipe.data} lacks")
            else:
                self.description += f", since held-out ones have `{others[0]}` and these do not"
        # The same for every seed, so that runs can be compared; but not what seed 0 trains on.
        fixed = recipe.model_copy(update={"seed": 2**63, "flip": False, "label_dropout": 0.0})
        self.examples = Examples(held_out, spec, fixed)
        self.count = recipe.val_images or min(512, 8 * recipe.batch_size)
        for position in range(self.count if recipe.val_every and held_out.needs_decoding else 0):
            self.examples.read(self.examples.index_at(position))  # fail now, not in an hour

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
