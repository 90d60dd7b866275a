"""The loss on fixed images, times and noise, which is comparable from step to step."""

import math
from dataclasses import replace

import numpy as np
import torch

from archspec import InputError, Spec
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.classes import matched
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
            names = found.class_names or ("no class",)
            numbers = matched(found.class_names, training.class_names)
            others = [names[label] for label in np.unique(found.labels) if label not in numbers]
            if not spec.classes or not others:
                labels = np.array([numbers.get(label, 0) for label in range(len(names))])
                held_out = replace(found, labels=labels[found.labels])
                self.description = "held-out images"
            elif recipe.val_data is not None:
                problem = "has several times" if others[0] in training.class_names else "lacks"
                raise InputError(
                    f"{recipe.val_data} has `{others[0]}`, which {recipe.data} {problem}"
                )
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
        with trainer.evaluating():
            losses = [trainer.objective.total(trainer.objective(trainer.model, b)) for b in batches]
        return float(ranks.summed(torch.cat(losses).sum())) / count
