"""Checkpoints of the official JiT code (Li and He)."""

import math
import re
from collections.abc import Mapping
from typing import Any

from archspec_runtime.convert.importing import (
    CheckpointFormat,
    InferredConfig,
    depth,
    first,
    patch_sizes,
)
from archspec_runtime.store.weights_file import Weights

_NAMES = {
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


def _read(named: Weights, arguments: Mapping[str, Any]) -> InferredConfig:
    sizes, context = patch_sizes(named), named.get("context.offsets")
    settings = sizes | {
        "image_size": math.isqrt(named["pos_embed"].shape[1]) * sizes["patch"],
        "classes": len(named["label.weight"]) - 1,
        "heads": sizes["width"] // len(first(named, "q_norm.weight")),
        "depths": [depth(named, "body")],
        "context_tokens": 0 if context is None else context.shape[1],
    }
    for name in _ARGUMENTS.keys() & arguments:
        settings |= dict.fromkeys(_ARGUMENTS[name], arguments[name])
    if size := re.fullmatch(r"JiT-([BLHG])/\d+", str(arguments.get("model"))):
        return InferredConfig(f"jit_{size[1].lower()}16", settings)
    start = {"context_start": "at which block, counted from 0, the in-context tokens enter"}
    return InferredConfig("jit_b16", settings, {} if context is None else start)


JIT = CheckpointFormat(
    "JiT",
    _NAMES,
    unused=("pos_embed",),
    read=_read,
    interleaved_rope=True,
    sets={"1": "model_ema1", "2": "model_ema2", "raw": "model"},
)
