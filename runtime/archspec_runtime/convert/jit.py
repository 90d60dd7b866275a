"""Checkpoints of the official JiT code (Li and He)."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from archspec import InputError
from archspec.api import changed, load_with
from archspec.spec.diagnostics import Place
from archspec.spec.loader import SHIPPED
from archspec.spec.overrides import Override
from archspec_runtime.store.model_file import with_weights
from archspec_runtime.store.torch_files import read_torch_file

WEIGHT_SETS = {"1": "model_ema1", "2": "model_ema2", "raw": "model"}

# What DDP, torch.compile and their own denoiser put into a key.
_WRAPPERS = re.compile(r"\b(module|_orig_mod|net)\.")
_RENAMES = {
    "in_context_posemb": "context.offsets",
    "t_embedder.mlp.0": "time.fc1",
    "t_embedder.mlp.2": "time.fc2",
    "y_embedder.embedding_table": "label",
    "x_embedder.proj1": "embed.narrow",
    "x_embedder.proj2": "embed.widen",
    "blocks": "body",
    "attn.q_norm": "attn.mix.q_norm",
    "attn.k_norm": "attn.mix.k_norm",
    "attn.proj": "attn.out",
    "mlp.w12": "ffn.up",
    "mlp.w3": "ffn.down",
    "adaLN_modulation.1": "mod",
    "final_layer": "head",
    "norm_final": "norm",
    "linear": "out",
}
# The training script's arguments, and where they go in a spec.
_ARGUMENTS = {
    "noise_scale": ["train.noise_scale"],
    "t_eps": ["train.floor", "sample.floor"],
    "P_mean": ["train.time_mean"],
    "P_std": ["train.time_std"],
    "label_drop_prob": ["train.label_dropout"],
    "proj_dropout": ["dropout"],
}


def import_jit(path: Path, ema: str = "1", overrides: Sequence[Override] = ()) -> Any:
    """The checkpoint as a model of our JiT spec that computes the same function."""
    checkpoint = read_torch_file(path)
    try:
        theirs = {_WRAPPERS.sub("", k): v for k, v in checkpoint[WEIGHT_SETS[ema]].items()}
        sizes = _sizes(theirs)
        weights = _converted(theirs, sizes["heads"])
    except (LookupError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not laid out like a JiT checkpoint (at {error})") from None
    arguments = checkpoint.get("args")
    arguments = arguments if isinstance(arguments, dict) else getattr(arguments, "__dict__", {})
    size = re.fullmatch(r"JiT-([BLHG])/\d+", str(arguments.get("model")))
    if sizes["context_tokens"] and not size and all(o.name != "context_start" for o in overrides):
        raise InputError(
            f"{path} does not say at which block the in-context tokens enter\n"
            "  hint: add --set context_start=N, counting blocks from 0"
        )
    fields = {
        f: arguments[name] for name in _ARGUMENTS.keys() & arguments for f in _ARGUMENTS[name]
    }
    found = [Override(name, value, Place(str(path))) for name, value in (sizes | fields).items()]
    base = SHIPPED / f"jit_{size[1].lower() if size else 'b'}16.yaml"
    spec = load_with(changed(base, found), overrides)
    return with_weights(
        replace(spec, document=replace(spec.document, name="jit")), weights, str(path)
    )


def _sizes(weights: dict[str, Tensor]) -> dict[str, Any]:
    bottleneck, channels, patch, _ = weights["x_embedder.proj1.weight"].shape
    _, tokens, width = weights["pos_embed"].shape
    context = weights.get("in_context_posemb")
    return {
        "image_size": math.isqrt(tokens) * patch,
        "channels": channels,
        "classes": len(weights["y_embedder.embedding_table.weight"]) - 1,
        "patch": patch,
        "width": width,
        "heads": width // len(weights["blocks.0.attn.q_norm.weight"]),
        "depths": [sum(key.endswith("attn.qkv.weight") for key in weights)],
        "bottleneck": bottleneck,
        "context_tokens": 0 if context is None else context.shape[1],
    }


def _converted(theirs: dict[str, Tensor], heads: int) -> dict[str, Tensor]:
    ours = {}
    for key, tensor in theirs.items():
        if key == "pos_embed":  # a fixed table, which we compute
            continue
        if tensor.ndim == 4:  # a convolution over (channel, row, column) becomes a linear layer
            tensor = tensor.permute(0, 2, 3, 1).flatten(1)
        elif key == "in_context_posemb":
            tensor = tensor[0]
        elif key.endswith("_norm.weight"):
            tensor = _pairs_to_halves(tensor, 1)
        elif ".qkv." in key:
            q, k, v = tensor.chunk(3)
            tensor = torch.cat([_pairs_to_halves(q, heads), _pairs_to_halves(k, heads), v])
        for old, new in _RENAMES.items():
            key = key.replace(old, new)
        ours[key] = tensor.float()
    return ours


def _pairs_to_halves(rows: Tensor, heads: int) -> Tensor:
    """Their RoPE turns neighbouring channels together; ours turns channel j with j + h/2."""
    return rows.unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)
