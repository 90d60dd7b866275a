"""What a model's nodes hold for given inputs, by their names in the spec."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from archspec import InputError
from archspec.graph.ir import node_key, path_text
from archspec.graph.types import EdgeType, Image, Tokens, Vector
from archspec.nn.grid import as_nchw
from archspec.spec.diagnostics import unknown
from archspec_runtime.diffusion.conditions import Conditions
from archspec_runtime.diffusion.registry import process_of
from archspec_runtime.store.model_file import spec_of

HIGH = 0.6  # of the largest radial frequency


def layer_of(model: nn.Module, name: str) -> tuple[nn.Module, EdgeType]:
    """A group or a repeat stands for its last node."""
    key, layers = node_key(name), dict(model.named_modules())
    nodes = {node_key(path): (path, node) for path, node in spec_of(model).graph.walk()}
    inside = [
        (len(path) - len(node.path), k)
        for k, (path, node) in nodes.items()
        if k.startswith(f"{key}.")
    ]
    if key not in nodes and inside:
        key = [k for depth, k in inside if depth == inside[0][0]][-1]
    if key not in nodes:
        known = [path_text(p[: end + 1]) for p, _ in nodes.values() for end in range(len(p))]
        raise unknown("node", name, known).as_input_error()
    path, node = nodes[key]
    kind = node.edges[0].type
    if key not in layers and all(op.changes_nothing() for _, op in node.primitives()):
        edge = next(iter(node.inputs.values()))  # a dropout of 0 has no layer, and gives this
        source = node_key(path[: -len(node.path)] + edge.source)
        if edge.source and nodes[source][1].edges[0] == edge:
            return layer_of(model, source)
    if key not in layers or not isinstance(kind, Tokens | Vector | Image):
        hint = "take a module or a layer beside it that gives tokens, a vector or an image"
        raise InputError(f"`{name}` is a formula or holds no features\n  hint: {hint}")
    return layers[key], kind


@torch.no_grad()
def features(
    model: nn.Module, names: Sequence[str], z: Tensor, t: Tensor, conditions: Conditions
) -> dict[str, Tensor]:
    """Each as (images, channels, rows, cols), without its prefix. A sequence is a column."""
    found: dict[str, Tensor] = {}

    def keep(name: str, kind: EdgeType, layer: nn.Module, inputs: Any, output: Any) -> None:
        x = (output[0] if isinstance(output, tuple) else output).float()
        if isinstance(kind, Tokens):
            x = as_nchw(x[:, kind.prefix :], kind.grid) if kind.cells else x.mT[..., None]
        found[name] = x if x.ndim == 4 else x[:, :, None, None]

    layers = {name: layer_of(model, name) for name in names}
    hooks = [
        m.register_forward_hook(partial(keep, name, kind)) for name, (m, kind) in layers.items()
    ]
    try:
        spec = spec_of(model)
        process_of(spec).outputs(model, z, t, conditions, list(spec.graph.outputs))
    finally:
        for hook in hooks:
            hook.remove()
    return {name: found[name] for name in names}


def high_frequency_share(planes: Tensor) -> Tensor:
    """For each image, the share of |FFT|² above HIGH, where the spectrum's corner is at 1."""
    energy = torch.fft.fft2(planes.cpu().double()).abs().square().sum(1)
    rows, cols = (torch.fft.fftfreq(side) for side in planes.shape[2:])
    radius = torch.hypot(rows[:, None], cols) / 0.5**0.5
    return (energy * (radius > HIGH)).sum((1, 2)) / energy.sum((1, 2)).clamp_min(1e-300)
