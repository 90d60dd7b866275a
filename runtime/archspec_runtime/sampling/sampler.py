"""Guided sampling from a model."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from archspec import InputError, Spec, load
from archspec.spec.recipe import Sample
from archspec_runtime.diffusion.guidance import Guided, even_times
from archspec_runtime.diffusion.solvers import SOLVERS
from archspec_runtime.sampling.labels import checked_labels, named_classes
from archspec_runtime.store.model_file import spec_of
from archspec_runtime.system.devices import explaining_memory
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.seeds import Stream, gaussian, word

# The least and most values in the widest activation of a batch. A CPU's should stay in its cache,
# unless the weights do not: each batch then reads them anew, and a larger one shares that cost.
_BATCH_VALUES = {"cpu": (2**22, 2**24), "mps": (2**24, 2**24), "cuda": (2**27, 2**27)}


def sample(
    model: nn.Module,
    labels: Tensor | Sequence[int | str],
    noise: Tensor | None = None,
    *,
    seed: int | None = None,
    batch_size: int | None = None,
    **settings: Any,
) -> Tensor:
    """An image for each label, in float32 on the model's device, about [-1, 1] and not clamped.

    `noise` is the starting point as it is. Without it, image i starts from noise that follows from
    `seed` and i, or from torch's global generator. `settings` replace fields of the spec's
    `sample:` section, such as solver, steps, cfg, cfg_interval, internal and precision.
    """
    spec, device = spec_of(model), next(model.parameters()).device
    if isinstance(labels, list | tuple) and any(isinstance(label, str) for label in labels):
        labels = named_classes(model, labels)
    labels = checked_labels(torch.as_tensor(labels), spec)
    shape = (len(labels), *spec.image.shape)
    if noise is None and seed is None:
        noise = spec.train.noise_scale * torch.randn(shape)
    elif noise is None:
        noise = seeded_noise(spec, seed or 0, range(len(labels)))
    if noise.shape != shape:
        raise InputError(f"the noise has shape {tuple(noise.shape)}, but these labels need {shape}")
    recipe = load(spec, sample=settings).sample
    return Sampler(model, recipe, device, len(labels), batch_size)(labels, noise)


def seeded_noise(spec: Spec, seed: int, indices: range) -> Tensor:
    """The starting point of each of these samples. It is drawn on the CPU, for any device."""
    first = word(seed, Stream.SAMPLES)  # torch uses 32 bits of a seed, so random ones could meet
    seeds = [(first + index) % 2**32 for index in indices]
    return spec.train.noise_scale * gaussian(seeds, spec.image.shape, torch.device("cpu"))


class Sampler:
    """A model made ready to draw about `count` images, in batches."""

    def __init__(
        self,
        model: nn.Module,
        recipe: Sample,
        device: torch.device,
        count: int,
        batch_size: int | None = None,
    ) -> None:
        self.spec, self.recipe = spec_of(model), recipe
        graph = self.spec.graph
        self.times = even_times(recipe.steps)
        low, high = _BATCH_VALUES[device.type]
        most = batch_size or max(1, min(max(graph.cost.params // 4, low), high) // graph.widest)
        self.batch_size = math.ceil(count / math.ceil(count / most))  # as even as can be
        self.guided = Guided(model, recipe, self.spec.train, self.spec.classes)
        passes = count * self.passes(recipe.steps)
        self.execution = Execution.choose(graph, device, recipe, passes)
        self.guided.model = self.execution.for_inference(model, graph)

    @torch.no_grad()
    def __call__(self, labels: Tensor, noise: Tensor) -> Tensor:
        batches = labels.split(self.batch_size), noise.split(self.batch_size)
        with explaining_memory(f"draw fewer than {self.batch_size} at a time, with --batch-size"):
            return torch.cat(list(map(self._solve, *batches, strict=True)))

    def _solve(self, labels: Tensor, noise: Tensor) -> Tensor:
        count, device = len(labels), self.execution.device
        if self.execution.compiled:  # a short last batch would be compiled anew
            fill = torch.arange(self.batch_size) % count
            labels, noise = labels[fill], noise[fill]
        velocity, solve = self.guided.velocity(labels.to(device)), SOLVERS[self.recipe.solver]
        with self.execution.autocast():
            return solve(velocity, noise.to(device).float(), self.times)[:count]

    def passes(self, steps: int) -> int:
        """How often the network sees each image."""
        counts: list[int] = []

        def count(z: Tensor, t: float) -> Tensor:
            counts.append(1 + self.guided.uses_cfg(t))
            return z

        velocity = self.guided.velocity(torch.zeros(1))
        velocity.at = count
        SOLVERS[self.recipe.solver](
            velocity, torch.zeros(1, *self.spec.image.shape), even_times(steps)
        )
        return sum(counts)
