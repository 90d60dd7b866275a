"""Guided sampling from a model."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from archspec import InputError, Spec
from archspec.api import load_with
from archspec.graph.ir import PREDICTION
from archspec.spec.overrides import Override
from archspec.spec.recipe import Sample
from archspec_runtime.execution import Execution
from archspec_runtime.flow import clean, outputs_of
from archspec_runtime.interop.model_file import spec_of
from archspec_runtime.sampling.labels import checked_labels
from archspec_runtime.sampling.solvers import SOLVERS
from archspec_runtime.seeds import Stream, gaussian, words

# Values in the widest activation of a batch: a CPU's should stay in its cache.
_BATCH_VALUES = {"cpu": 2**21, "mps": 2**24, "cuda": 2**27}


def sample(
    model: nn.Module,
    labels: Tensor | Sequence[int],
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
    labels = checked_labels(torch.as_tensor(labels), spec)
    shape = (len(labels), *spec.image.shape)
    if noise is None and seed is None:
        noise = spec.train.noise_scale * torch.randn(shape)
    elif noise is None:
        noise = seeded_noise(spec, seed or 0, range(len(labels)))
    if noise.shape != shape:
        raise InputError(f"the noise has shape {tuple(noise.shape)}, but these labels need {shape}")
    recipe = sample_recipe(spec, [Override.of(f"sample.{k}", v) for k, v in settings.items()])
    return Sampler(model, recipe, device, len(labels), batch_size)(labels, noise)


def sample_recipe(spec: Spec, overrides: Sequence[Override] = ()) -> Sample:
    """The spec's `sample:` section with these changes."""
    if not spec.train.label_dropout:  # the null label was never trained, so guide only if asked
        overrides = [Override.of("sample.cfg", 1.0), *overrides]
    return load_with(spec, overrides).sample


def seeded_noise(spec: Spec, seed: int, indices: range) -> Tensor:
    """The starting point of each of these samples. It is drawn on the CPU, for any device."""
    seeds = words(seed, Stream.SAMPLES, indices)[:, 0].tolist()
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
        self.times = [step / recipe.steps for step in range(recipe.steps + 1)]
        widest = max(math.prod(k.shape) for _, node in graph.walk() for k in node.outputs.values())
        most = batch_size or max(1, _BATCH_VALUES[device.type] // widest)
        self.batch_size = math.ceil(count / math.ceil(count / most))  # as even as can be
        passes = count * self.passes()
        self.execution = Execution.choose(graph, device, recipe.precision, recipe.compile, passes)
        self.model = self.execution.for_inference(model, graph)

    @torch.no_grad()
    def __call__(self, labels: Tensor, noise: Tensor) -> Tensor:
        batches = labels.split(self.batch_size), noise.split(self.batch_size)
        return torch.cat(list(map(self._solve, *batches)))

    def _solve(self, labels: Tensor, noise: Tensor) -> Tensor:
        count, device = len(labels), self.execution.device
        if self.execution.compiled:  # a short last batch would be compiled anew
            fill = torch.arange(self.batch_size) % count
            labels, noise = labels[fill], noise[fill]
        velocity = partial(self._velocity, labels.to(device))
        return SOLVERS[self.recipe.solver](velocity, noise.to(device).float(), self.times)[:count]

    def passes(self) -> int:
        """How often the network sees each image."""
        counts: list[int] = []

        def velocity(z: Tensor, t: float) -> Tensor:
            counts.append(1 + self._is_guided(t))
            return z

        SOLVERS[self.recipe.solver](velocity, torch.zeros(1, *self.spec.image.shape), self.times)
        return sum(counts)

    def _is_guided(self, t: float) -> bool:
        return (
            self.recipe.cfg != 1 and self.spec.classes > 0 and _within(t, self.recipe.cfg_interval)
        )

    def _velocity(self, labels: Tensor, z: Tensor, t: float) -> Tensor:
        if self._is_guided(t):
            both = torch.cat([labels, torch.full_like(labels, self.spec.classes)])
            conditional, null = self._clean(torch.cat([z, z]), t, both).chunk(2)
            x = null + self.recipe.cfg * (conditional - null)
        else:
            x = self._clean(z, t, labels)
        return (x - z) / max(1 - t, self.recipe.floor)

    def _clean(self, z: Tensor, t: float, labels: Tensor) -> Tensor:
        """The predicted image, moved away from the early prediction by internal guidance."""
        recipe, times = self.recipe, z.new_full((len(z),), t)
        is_internal = recipe.internal and _within(t, recipe.internal_interval)
        names = [PREDICTION, recipe.internal_output] if is_internal else [PREDICTION]
        with self.execution.autocast():
            outputs = outputs_of(self.model, z, times, labels, names)
        x, *early = (clean(outputs[name], z, times, self.spec.train) for name in names)
        return x + recipe.internal * (x - early[0]) if early else x


def _within(t: float, interval: tuple[float, float]) -> bool:
    low, high = interval
    return t < high and (t > low or low == 0)
