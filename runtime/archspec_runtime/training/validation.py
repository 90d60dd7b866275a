"""The loss on fixed images, times and noise, which is comparable from step to step."""

import math

import torch

from archspec import InputError, Spec
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.columns import columns_of
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.data.spec_data import held_out_data, with_labels_of
from archspec_runtime.training.trainer import Trainer

DEFAULT_IMAGES = 512


class Validation:
    def __init__(self, spec: Spec, training: Dataset) -> None:
        recipe = spec.train
        found = held_out_data(spec, training)
        held_out, self.description = training, "training images"
        if found:
            found, others = with_labels_of(found, training.class_names)
            if not spec.classes or not others:
                columns_of(spec, found, recipe.val_data or f"the held-out part of {recipe.data}")
                held_out, self.description = found, "held-out images"
            elif recipe.val_data is not None:
                problem = "has several times" if others[0] in training.class_names else "lacks"
                raise InputError(
                    f"{recipe.val_data} has `{others[0]}`, which {recipe.data} {problem}"
                )
            else:
                self.description += f", since held-out ones have `{others[0]}` and these do not"
        self.is_held_out = held_out is not training
        self.examples = Examples(held_out, spec, recipe.for_evaluation())
        self.count = recipe.val_images or min(DEFAULT_IMAGES, 8 * recipe.batch_size)
        for position in range(
            self.count if recipe.val_every and held_out.images.needs_decoding else 0
        ):
            self.examples.read(self.examples.index_at(position))  # fail now, not in an hour

    @torch.no_grad()
    def loss(self, trainer: Trainer) -> float:
        """Of the trained weights, not of an EMA. Each rank makes the same number of passes."""
        ranks, step, plan = trainer.ranks, trainer.estimate, trainer.plan
        count = max(self.count, ranks.size)
        own = math.ceil(count / ranks.size)
        most = min(step.share / plan.accumulation, step.validation_images(plan, own))
        passes = min(
            max(ranks.all_gather(math.ceil(count / ranks.size / most))), count // ranks.size
        )
        spans = [range(count * i // passes, count * (i + 1) // passes) for i in range(passes)]
        batches = ranks.each(
            lambda: list(self.examples.batches(map(ranks.share, spans), ranks.device))
        )
        with trainer.evaluating():
            losses = [trainer.objective.total(trainer.objective(trainer.model, b)) for b in batches]
        return float(ranks.all_reduce(torch.cat(losses).sum())) / count
