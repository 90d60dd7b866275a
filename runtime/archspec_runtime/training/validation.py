"""The loss on fixed images, times and noise, which is comparable from step to step."""

import math
from itertools import batched

import torch
from torch import nn

from archspec import InputError, Spec
from archspec.graph.ir import PREDICTION
from archspec.spec.recipe import Train
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.columns import columns_of
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.data.of_spec import held_out_data, with_labels_of
from archspec_runtime.diffusion.flow import noised, per_image
from archspec_runtime.system.execution import Execution
from archspec_runtime.training.trainer import Trainer

_MOST_IMAGES = 512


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
        self.count = recipe.val_images or min(_MOST_IMAGES, 8 * recipe.batch_size)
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
        passes = min(max(ranks.gathered(math.ceil(count / ranks.size / most))), count // ranks.size)
        spans = [range(count * i // passes, count * (i + 1) // passes) for i in range(passes)]
        batches = ranks.each(
            lambda: list(self.examples.batches(map(ranks.share, spans), ranks.device))
        )
        with trainer.evaluating():
            losses = [trainer.objective.total(trainer.objective(trainer.model, b)) for b in batches]
        return float(ranks.summed(torch.cat(losses).sum())) / count


@torch.no_grad()
def comparable_val_loss(
    model: nn.Module, spec: Spec, training: Dataset, device: torch.device
) -> float:
    """One yardstick for any recipe: the velocity's square error at the default times and floor.

    A model with another scale of noise sees the same noisy image, at the time that has its ratio.
    """
    usual, own = Train(), Validation(spec, training).examples
    times = usual.model_dump(include={"times", "time_mean", "time_std"})
    examples = Examples(
        own.dataset, spec, own.recipe.model_copy(update=times | {"process": "flow"})
    )
    scale = spec.train.noise_scale / max(1, min(spec.image.shape[1:]) / 256)
    precision = "auto" if spec.train.precision == "fp8" else spec.train.precision
    eager = spec.train.model_copy(update={"compile": False, "precision": precision})
    execution = Execution.choose(spec.graph, device, eager)
    model, count, total = model.to(device), spec.train.val_images or _MOST_IMAGES, 0.0
    spans = (range(part[0], part[-1] + 1) for part in batched(range(count), 16, strict=False))
    for batch in examples.batches(spans, device):
        t = torch.sigmoid(batch.t.logit() + math.log(scale))
        z = noised(batch.x, batch.noise, t)
        with execution.autocast():
            output = own.process.outputs(model, z, t, batch.conditions, [PREDICTION])[PREDICTION]
        error = (own.process.clean(output, z, t) - batch.x) / per_image(1 - batch.t).clamp_min(
            usual.floor
        )
        total += error.square().flatten(1).mean(1).sum().item()
    return total / count
