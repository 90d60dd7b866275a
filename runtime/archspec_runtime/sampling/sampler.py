"""Guided sampling from a model."""

import gc
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary, finalize

import torch
from torch import Tensor, nn

from archspec import InputError, Spec, load
from archspec.estimate.sampling import SamplingEstimate
from archspec.spec.recipe import Sample
from archspec_runtime.data.text_cache import text_encoder
from archspec_runtime.diffusion.conditions import (
    Conditions,
    InputSpec,
    broadcast_conditions,
    parse_conditions,
)
from archspec_runtime.diffusion.registry import signature_of
from archspec_runtime.diffusion.solvers import SOLVERS
from archspec_runtime.sampling.guide import guided_by, load_guide
from archspec_runtime.sampling.labels import checked_labels, named_classes, null_label
from archspec_runtime.store.model_file import spec_of
from archspec_runtime.system.devices import free_device_profile, is_out_of_memory, oom_hint
from archspec_runtime.system.execution import Execution
from archspec_runtime.system.progress import say
from archspec_runtime.system.seeds import Stream, derived_seed, gaussian


@dataclass
class _History:
    """What this process has drawn from a model, by precision and batch size."""

    passes: Counter[tuple[Execution, int]] = field(default_factory=Counter)
    compiled: set[tuple[Execution, int]] = field(default_factory=set)


# By the model's class, which is what compiled code belongs to.
_HISTORIES: WeakKeyDictionary[type, _History] = WeakKeyDictionary()


def sample(
    model: nn.Module,
    labels: Tensor | Sequence[int | str] | None = None,
    noise: Tensor | None = None,
    inputs: Mapping[str, Any] | None = None,
    *,
    seed: int | None = None,
    batch_size: int | None = None,
    guide: nn.Module | str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Tensor:
    """An image for each label, in float32 on the model's device, about [-1, 1] and not clamped.

    `inputs` has the model's other conditions by name: tensors, and for a text a list of strings or
    a pair of features and mask. Without labels, each image has the null label.

    `noise` is the starting point as it is. Without it, image i starts from noise that follows from
    `seed` and i, or from torch's global generator. `settings` replace fields of the spec's
    `sample:` section, such as solver, steps, cfg, cfg_interval, internal and precision.
    `guide` is a model or its path, for `autoguidance`.
    """
    spec, device = spec_of(model), next(model.parameters()).device
    weaker = guide if isinstance(guide, nn.Module) else None
    if guide is not None:  # which replaces all that the spec says of its guide
        named = {"guide": guide if weaker is None else "a model"}
        settings = named | {"guide_step": None, "guide_ema_width": None} | settings
    recipe = load(spec, sample=settings).sample
    if isinstance(labels, list | tuple) and any(isinstance(label, str) for label in labels):
        labels = named_classes(model, labels)
    if labels is None:
        null_label(spec)
    else:
        labels = checked_labels(torch.as_tensor(labels), spec)
    conditions, count = _conditions(spec, labels, inputs or {}, noise, device)
    shape = (count, *spec.image.shape)
    if noise is None and seed is None:
        noise = spec.train.noise_scale * torch.randn(shape)
    elif noise is None:
        noise = seeded_noise(spec, seed or 0, range(count))
    if noise.shape != shape:
        raise InputError(f"the noise has shape {tuple(noise.shape)}, but these images need {shape}")
    return Sampler(model, recipe, device, count, batch_size, weaker)(conditions, noise)


def _conditions(
    spec: Spec,
    labels: Tensor | None,
    inputs: Mapping[str, Any],
    noise: Tensor | None,
    device: torch.device,
) -> tuple[Conditions, int]:
    def encode(input_spec: InputSpec, prompts: list[str]) -> Tensor:
        encoder = text_encoder(input_spec, device)
        encoder.report(prompts, "prompts")
        return encoder(prompts)

    signature = signature_of(spec)
    try:
        given = parse_conditions(inputs, signature.others, encode)
        return broadcast_conditions(signature, labels, given, noise)
    except ValueError as error:
        raise InputError(str(error)) from None


def seeded_noise(spec: Spec, seed: int, indices: range) -> Tensor:
    """The starting point of each of these samples. It is drawn on the CPU, for any device."""
    first = derived_seed(
        seed, Stream.SAMPLES
    )  # torch uses 32 bits of a seed, so random ones could meet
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
        guide: nn.Module | None = None,
    ) -> None:
        self.spec, self.recipe = spec_of(model), recipe
        learned, self.is_size_free = self.spec.train.max_guidance, batch_size is None
        if self.spec.learns_guidance and recipe.cfg > 1.1 * learned:  # pMF's own goes a little past
            say(f"This model has learned guidance up to {learned:g}, and not {recipe.cfg:g}.")
        self.guided = guided_by(
            model, recipe, load_guide(model, recipe) if guide is None else guide
        )
        self.free = free_device_profile(device)
        self.execution = self._settled(type(model), device, count, batch_size)
        uses_cuda_graph = self._estimate(self.execution).uses_cuda_graph(self.batch_size)
        for each in filter(None, (self.guided, self.guided.guide)):
            graph = spec_of(each.model).graph
            each.model = self.execution.for_inference(each.model, graph, uses_cuda_graph)
            finalize(each, _drop_method_overrides, each.model)

    def _settled(
        self, kind: type, device: torch.device, count: int, batch_size: int | None
    ) -> Execution:
        """Compile once the time lost without it, in this call and earlier ones, would have paid."""
        spec, recipe = self.spec, self.recipe
        eager = Execution.choose(spec.graph, device, recipe.model_copy(update={"compile": False}))
        most = batch_size or self._estimate(eager).batch_size()
        size = self.batch_size = math.ceil(count / math.ceil(count / most))  # as even as can be
        history, key = _HISTORIES.setdefault(kind, _History()), (eager, size)
        history.passes[key] += count * self.passes(recipe.steps)

        def seconds(way: Execution) -> float:
            return history.passes[key] / size * self._estimate(way).pass_seconds(size)

        is_ready = key in history.compiled
        execution = Execution.choose(spec.graph, device, recipe, None if is_ready else seconds)
        if execution.compiled:
            history.compiled.add(key)
        return execution

    def _estimate(self, way: Execution) -> SamplingEstimate:
        spec = replace(self.spec, sample=self.recipe)
        return SamplingEstimate(spec, self.free, way.mode(is_training=False))

    @torch.no_grad()
    def __call__(self, conditions: Conditions, noise: Tensor) -> Tensor:
        images: list[Tensor] = []
        with oom_hint(self._remedy):
            while (done := sum(map(len, images))) < len(noise):
                try:
                    images.append(
                        self._solve(conditions, noise, slice(done, done + self.batch_size))
                    )
                    continue
                except (MemoryError, RuntimeError) as error:
                    if not (is_out_of_memory(error) and self.is_size_free and self.batch_size > 1):
                        raise
                self.batch_size = math.ceil(self.batch_size / 2)
                say(f"Memory ran out, so images are sampled {self.batch_size} at a time.")
                gc.collect()  # a traceback may still hold the activations
            return torch.cat(images)

    def _remedy(self) -> str:
        if self.batch_size == 1:
            return "use a device with more memory"
        return f"sample fewer than {self.batch_size} at a time, with --batch-size"

    def _solve(self, conditions: Conditions, noise: Tensor, part: slice) -> Tensor:
        count, execution = len(noise[part]), self.execution

        def batch(values: Tensor) -> Tensor:
            """Filled up, or a short last one would be compiled anew."""
            fill = torch.arange(self.batch_size) % count if execution.compiled else slice(None)
            return values[part][fill].to(execution.device)

        own = {name: batch(values) for name, values in conditions.items()}
        with execution.autocast():
            return self.guided.solve(SOLVERS[self.recipe.solver], own, batch(noise).float())[:count]

    def passes(self, steps: int) -> int:
        """How often the network sees each image."""
        counts: list[int] = []

        def count(z: Tensor, t: float) -> Tensor:
            counts.append(1 + self.guided.uses_cfg(t))
            return z

        signature = self.guided.process.signature
        blank = {
            input_spec.name: torch.zeros(1, *input_spec.shape)
            for input_spec in signature.conditions
        }
        velocity = self.guided.velocity(blank)
        velocity.at = count
        times = self.guided.process.times(self.recipe.model_copy(update={"steps": steps}))
        SOLVERS[self.recipe.solver](velocity, torch.zeros(1, *signature.shape), times)
        return sum(counts)


def _drop_method_overrides(model: nn.Module) -> None:
    """A method that is set on its own layer makes a cycle, which would keep the weights alive."""
    for layer in model.modules():
        for name in [name for name in vars(layer) if callable(getattr(type(layer), name, None))]:
            delattr(layer, name)
