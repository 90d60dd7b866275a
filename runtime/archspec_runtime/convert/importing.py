"""Reading another code base's checkpoint into one of our specs."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from archspec import InputError
from archspec.api import changed, load_with
from archspec.spec.diagnostics import Place
from archspec.spec.loader import SHIPPED
from archspec.spec.overrides import Override
from archspec_runtime.store.model_file import with_weights
from archspec_runtime.store.torch_files import read_torch_file
from archspec_runtime.store.weights_file import Weights

# What DDP, torch.compile and the official denoisers put into a key.
_WRAPPERS = re.compile(r"\b(module|_orig_mod|model|net)\.")
_PART = re.compile(r"\[\d\]")


@dataclass(frozen=True)
class InferredConfig:
    """What a checkpoint says of its model."""

    base: str  # the shipped spec that gives all else
    settings: dict[str, Any]
    unknown: dict[str, str] = field(default_factory=dict)  # what the user must set, and its meaning


@dataclass(frozen=True)
class CheckpointFormat:
    title: str
    names: Mapping[str, str]
    """Their words in a key, and ours, replaced in this order. `qkv[1]` is a part of `qkv`."""
    unused: tuple[str, ...]
    """Words in the keys of tensors that we compute, or that affect nothing."""
    read: Callable[[Weights, Mapping[str, Any]], InferredConfig]
    """From the tensors under our names, and the arguments that are stored with them."""
    interleaved_rope: bool = False
    """Whether their RoPE pairs channel 2j with 2j + 1. Ours pairs j with j + h/2."""
    sets: Mapping[str, str] = field(default_factory=dict)
    """For each choice of `--ema`, its key in a training checkpoint."""


def import_model(
    layout: CheckpointFormat, path: Path, ema: str = "1", overrides: Sequence[Override] = ()
) -> Any:
    """The checkpoint as a model of our spec that computes the same function."""
    checkpoint = _opened(path)
    try:
        named = renamed(layout, _chosen(layout, checkpoint, ema, path))
        reading = layout.read(named, _arguments(checkpoint, path))
        weights = rearranged(layout, named)
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RuntimeError) as e:
        message = f"{path} is not laid out like a {layout.title} checkpoint (at {e})"
        raise InputError(message) from None
    given = {override.name for override in overrides}
    if missing := {name: words for name, words in reading.unknown.items() if name not in given}:
        flags = " ".join(f"--set {name}=N" for name in missing)
        raise InputError(
            f"{path} does not say {' or '.join(missing.values())}\n  hint: add {flags}"
        )
    found = [Override(name, value, Place(str(path))) for name, value in reading.settings.items()]
    found += [override for override in overrides if override.name in reading.unknown]
    spec = load_with(changed(SHIPPED / f"{reading.base}.yaml", found), overrides)
    document = replace(spec.document, name=layout.title.lower())
    return with_weights(replace(spec, document=document), weights, str(path))


def renamed(layout: CheckpointFormat, theirs: Weights) -> Weights:
    named = {}
    for key, tensor in theirs.items():
        key = f".{_WRAPPERS.sub('', key)}."
        for old, new in layout.names.items():
            key = key.replace(f".{old}.", f".{new}.")
        named[key[1:-1]] = tensor
    return named


def rearranged(layout: CheckpointFormat, named: Weights) -> Weights:
    """In our shapes: parts are joined, and convolutions over patches become linear layers."""
    parts = defaultdict(list)
    for key, tensor in sorted(named.items()):
        if set(layout.unused).isdisjoint(key.split(".")):
            parts[_PART.sub("", key)].append(tensor.float())
    ours = {}
    for key, (tensor, *rest) in parts.items():
        if rest:
            tensor = torch.cat([tensor, *rest])
        elif tensor.ndim == 4:  # (channel, row, column) becomes (row, column, channel)
            tensor = tensor.permute(0, 2, 3, 1).flatten(1)
        elif tensor.ndim == 3:  # tokens, or one token, behind an axis for the batch
            tensor = tensor.flatten() if key.endswith("_token") else tensor.squeeze(0)
        ours[key] = tensor
    return _with_halves(ours) if layout.interleaved_rope else ours


def patch_sizes(named: Weights) -> dict[str, Any]:
    """Those of an `embed` with a bottleneck."""
    bottleneck, channels, patch, _ = named["embed.narrow.weight"].shape
    width = len(named["embed.widen.weight"])
    return {"channels": channels, "patch": patch, "width": width, "bottleneck": bottleneck}


def depth(named: Weights, node: str) -> int:
    return len({key.split(".")[1] for key in named if key.startswith(f"{node}.")})


def first(named: Weights, ending: str) -> Tensor:
    """A tensor of which each block has one, in whichever stage has blocks."""
    for key, tensor in named.items():
        if key.endswith(ending):
            return tensor
    raise KeyError(ending)


def _with_halves(weights: Weights) -> Weights:
    head = len(first(weights, "q_norm.weight"))

    def halves(rows: Tensor) -> Tensor:
        return rows.unflatten(0, (-1, head // 2, 2)).transpose(1, 2).flatten(0, 2)

    def reordered(key: str, tensor: Tensor) -> Tensor:
        if ".qkv." in key:
            q, k, v = tensor.chunk(3)
            return torch.cat([halves(q), halves(k), v])
        return halves(tensor) if key.endswith(("q_norm.weight", "k_norm.weight")) else tensor

    return {key: reordered(key, tensor) for key, tensor in weights.items()}


def _opened(path: Path) -> Any:
    """A folder holds its weights as safetensors, perhaps in shards."""
    if not path.is_dir() and not (path.suffix == ".safetensors" and path.is_file()):
        return read_torch_file(path)
    if not (files := sorted(path.glob("*.safetensors")) if path.is_dir() else [path]):
        raise InputError(f"{path} holds no .safetensors file\n  hint: name the file of weights")
    weights: Weights = {}
    for file in files:
        try:
            shard = load_file(file)
        except SafetensorError as error:
            raise InputError(
                f"{file} is truncated, or is not a safetensors file ({error})"
            ) from None
        if weights.keys() & shard:
            raise InputError(f"{path} holds several sets of weights\n  hint: name one file")
        weights |= shard
    return weights


def _chosen(layout: CheckpointFormat, checkpoint: Any, ema: str, path: Path) -> Weights:
    if not all(isinstance(value, Tensor) for value in checkpoint.values()):
        return checkpoint[layout.sets.get(ema, "a flat set of tensors")]
    if ema != "1":
        raise InputError(f"{path} holds one set of weights only\n  hint: leave `--ema` out")
    return checkpoint


def _arguments(checkpoint: Any, path: Path) -> Mapping[str, Any]:
    """Those of a training checkpoint, or else the config.json of a diffusers folder."""
    if stored := checkpoint.get("args") or checkpoint.get("config"):
        return stored if isinstance(stored, dict) else vars(stored)
    file = (path if path.is_dir() else path.parent) / "config.json"
    if not file.is_file() or not (path.is_dir() or path.name.startswith("diffusion_pytorch_model")):
        return {}
    try:
        return dict(json.loads(file.read_bytes()))
    except ValueError, TypeError:
        raise InputError(f"{file} is not a JSON mapping") from None
