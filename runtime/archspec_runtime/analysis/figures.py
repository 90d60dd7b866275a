"""The three figures of `archspec analyze`."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
lazy from sklearn.manifold import TSNE

from archspec import InputError
from archspec.graph.ir import PREDICTION, path_text
from archspec_runtime.analysis.features import HIGH, features, high_frequency_share, layer_of
from archspec_runtime.data.batches import as_floats
from archspec_runtime.data.columns import has_conditions
from archspec_runtime.data.sources import open_data
from archspec_runtime.diffusion.conditions import LABEL, Conditions, drop_conditions
from archspec_runtime.diffusion.flow import noised
from archspec_runtime.diffusion.solvers import SOLVERS
from archspec_runtime.sampling.condition_sources import DatasetConditions
from archspec_runtime.sampling.guide import guided_by, load_guide
from archspec_runtime.sampling.labels import even_labels, named_classes
from archspec_runtime.sampling.sampler import seeded_noise
from archspec_runtime.sampling.shards import to_pixels
from archspec_runtime.store.pretrained import as_rgb
from archspec_runtime.system.plots import new_figure, save_figure
from archspec_runtime.system.seeds import shuffled

_COLUMNS, _BATCH, _CLASSES = 10, 32, 10


@dataclass(frozen=True)
class Probe:
    """Real images of up to ten classes, noised to the time t. The model gets the null label.

    Its other conditions are null too, or each image's own where they are never dropped.
    """

    data: str | None
    count: int
    t: float
    seed: int

    def measure(
        self, model: Any, names: Sequence[str], reduce: Callable[[Tensor], Tensor]
    ) -> tuple[dict[str, Tensor], list[str]]:
        """`reduce` of each node's features for each image, and the images' classes."""
        spec, device = model.spec, next(model.parameters()).device
        for name in names:
            layer_of(model, name)
        if (source := self.data or spec.train.data) is None:
            raise InputError("this figure needs real images\n  hint: add --data DATA")
        data = open_data(source, spec.data, is_strict=False)
        order = shuffled(len(data), self.seed)
        shown = np.unique(data.labels)[:: max(1, len(data.class_names) // _CLASSES)][:_CLASSES]
        order = order[np.isin(data.labels[order], shown)][: self.count]
        parts, unlabelled = [], replace(data, class_names=())
        rows = (
            DatasetConditions(spec, unlabelled, source, (), order) if has_conditions(spec) else None
        )
        for start in range(0, len(order), _BATCH):
            indices = order[start : start + _BATCH]
            pixels = torch.from_numpy(np.stack([data.pixels(i, spec.image) for i in indices]))
            noise = seeded_noise(spec, self.seed, span := range(start, start + len(indices)))
            t, y = torch.full((len(indices),), self.t), torch.full((len(indices),), spec.classes)
            z = noised(as_floats(pixels), noise, t)
            given = drop_conditions(rows.conditions(span, device), rows.input_specs) if rows else {}
            found = features(
                model, names, z.to(device), t.to(device), given | {LABEL: y.to(device)}
            )
            parts.append({name: reduce(planes).cpu() for name, planes in found.items()})
        counts = Counter(known := data.class_names or ("images",))
        titles = [f"{name} ({n})" if counts[name] > 1 else name for n, name in enumerate(known)]
        classes = [titles[label] for label in data.labels[order]]
        return {name: torch.cat([part[name] for part in parts]) for name in names}, classes


@torch.no_grad()
def trajectory(
    model: Any, out: Path, nodes: Sequence[str], count: int, seed: int, data: str | None = None
) -> None:
    """The clean image that the model predicts at each time, while guided sampling goes on."""
    spec, recipe = model.spec, model.spec.sample
    device, outputs = next(model.parameters()).device, spec.graph.outputs
    images = [name for name, edge in outputs.items() if edge.type == spec.image]
    if len(nodes) > 1 or (output := nodes[0] if nodes else PREDICTION) not in images:
        raise InputError(
            f"a trajectory shows one image output\n  hint: choose from {', '.join(images)}"
        )
    guide, conditions = load_guide(model, recipe), _conditions(model, count, data)
    guided = guided_by(model, recipe, guide if guide is None else guide.to(device))
    velocity, frames = guided.velocity(conditions), dict[float, Tensor]()
    unwatched = velocity.at

    def watched(z: Tensor, t: float) -> Tensor:
        if t < 1 and int(_COLUMNS * t + 1e-6) > int(_COLUMNS * max(frames, default=-1) + 1e-6):
            [frames[round(t, 9)]] = guided.images(conditions, z, t, [output])
        return unwatched(z, t)

    velocity.at = watched
    noise, solver = seeded_noise(spec, seed, range(count)).to(device), SOLVERS[recipe.solver]
    frames[1.0] = guided.solve(lambda _, z, times: solver(velocity, z, times), conditions, noise)
    figure = new_figure(len(frames), count * spec.image.height / spec.image.width + 0.4)
    grid = figure.subplots(count, len(frames), squeeze=False)
    for column, (t, frame) in zip(grid.T, frames.items(), strict=True):
        column[0].set_title(f"t = {t:.2g}" if t < 1 else "sample", fontsize=9)
        for axes, pixels in zip(column, to_pixels(as_rgb(frame)), strict=True):
            axes.imshow(pixels)
            axes.set_axis_off()
    save_figure(figure, out)


def _conditions(model: Any, count: int, data: str | None) -> Conditions:
    """The classes in turn, or those of real examples if the model takes more than a label."""
    spec, names, device = (
        model.spec,
        getattr(model, "class_names", ()),
        next(model.parameters()).device,
    )
    if not has_conditions(spec):
        return {LABEL: torch.tensor(even_labels(named_classes(model), count), device=device)}
    if data is None:
        rows = DatasetConditions.held_out(spec, names)
    else:
        rows = DatasetConditions(spec, open_data(data, spec.data, is_strict=False), data, names)
    labels = torch.tensor(rows.labels(count), device=device)
    return rows.conditions(range(count), device) | {LABEL: labels}


def tsne(model: Any, out: Path, nodes: Sequence[str], probe: Probe) -> None:
    """Of each image's mean feature."""
    blocks = _blocks(model)
    names = list(nodes) or [blocks[len(blocks) // 2]]
    means, classes = probe.measure(model, names, lambda planes: planes.mean((2, 3)))
    if len(classes) < 5:
        raise InputError(f"t-SNE needs 5 images or more, not {len(classes)}")
    figure = new_figure(4.5 * len(means) + 1.5, 4.5)
    for axes, name in zip(figure.subplots(1, len(means), squeeze=False)[0], means, strict=True):
        if means[name].shape[1] < 2 or not means[name].std(0).any():
            raise InputError(f"`{name}` holds too little that differs between images")
        embedding = TSNE(perplexity=min(30, len(classes) // 3), random_state=0)
        points = embedding.fit_transform(means[name].numpy())
        dots = {
            c: axes.scatter(*points[np.array(classes) == c].T, s=8) for c in sorted(set(classes))
        }
        axes.set(title=f"{name} at t = {probe.t:g}", xticks=[], yticks=[])
    figure.legend(dots.values(), dots, loc="outside right center", frameon=False, markerscale=2)
    save_figure(figure, out)


def spectrum(model: Any, out: Path, nodes: Sequence[str], probe: Probe) -> dict[str, float]:
    """Each node's share of energy at high frequencies, on its own grid."""
    by_image, _ = probe.measure(model, list(nodes) or _blocks(model), high_frequency_share)
    shares = {name: values.mean().item() for name, values in by_image.items()}
    figure = new_figure(6.4, 1.2 + 0.28 * len(shares))
    axes = figure.subplots()
    bars = axes.barh(list(shares), [100 * share for share in shares.values()])
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set(xlabel=f"energy above radial frequency {HIGH} (%), at t = {probe.t:g}")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    save_figure(figure, out)
    return shares


def _blocks(model: Any) -> list[str]:
    """Those on a grid, and not on a text."""
    blocks = [b for b in model.spec.graph.blocks if getattr(b.edges[0].type, "cells", 1)]
    if not blocks:
        raise InputError("this model has no blocks\n  hint: name a node with --node")
    return [path_text(block.path) for block in blocks]
