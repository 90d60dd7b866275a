"""A validation loss by which rows with different recipes can be compared."""

import math
from itertools import batched

import torch
from torch import nn

from archspec import Spec
from archspec.graph.ir import PREDICTION
from archspec.spec.recipe import Train
from archspec_runtime.data.batches import Examples
from archspec_runtime.data.dataset import Dataset
from archspec_runtime.diffusion.flow import noised, per_image
from archspec_runtime.system.execution import Execution
from archspec_runtime.training.validation import DEFAULT_IMAGES, Validation


@torch.no_grad()
def comparable_val_loss(
    model: nn.Module, spec: Spec, training: Dataset, device: torch.device
) -> float:
    """The velocity's square error at the default times and floor.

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
    model, count, total = model.to(device), spec.train.val_images or DEFAULT_IMAGES, 0.0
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
