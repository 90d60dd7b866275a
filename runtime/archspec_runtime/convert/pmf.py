"""Checkpoints of the official pMF code, in its PyTorch port."""

import math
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

# Their time runs from data to noise, so their interval starts where ours ends.
_NAMES = {
    "_flax_linear.weight": "weight",
    "_flax_linear.bias": "bias",
    "y_embedder.embedding_table._flax_embedding": "label",
    "h_embedder": "time",
    "omega_embedder": "scale",
    "cfg_t_start_embedder": "end",
    "cfg_t_end_embedder": "start",
    "mlp.0": "fc1",
    "mlp.2": "fc2",
    "x_embedder.proj1": "embed.narrow",
    "x_embedder.proj2": "embed.widen",
    "time_tokens": "context.with_time.offsets",
    "t_max_tokens": "context.with_start.offsets",
    "t_min_tokens": "context.with_end.offsets",
    "omega_tokens": "context.with_scale.offsets",
    "class_tokens": "context.with_label.offsets",
    "pos_embed": "context.placed.table",
    "shared_blocks": "body",
    "u_heads": "u",
    "v_heads": "v",
    "q_proj": "qkv[0]",
    "k_proj": "qkv[1]",
    "v_proj": "qkv[2]",
    "q_norm": "mix.q_norm",
    "k_norm": "mix.k_norm",
    "out_proj": "out",
    "mlp.w1": "ffn.up[0]",
    "mlp.w3": "ffn.up[1]",
    "mlp.w2": "ffn.down",
    "attn_scale": "gate1.gain.weight",
    "mlp_scale": "gate2.gain.weight",
    "u_final_layer": "head",
    "v_final_layer": "v_head",
    "linear": "out",
}
_TOKENS = {
    "label_tokens": "with_label",
    "guidance_tokens": "with_scale",
    "interval_tokens": "with_start",
    "span_tokens": "with_time",
}
_SIZES = {768: "b", 1024: "l", 1280: "h"}  # by width


def _read(named: Weights, arguments: Mapping[str, Any]) -> InferredConfig:
    sizes = patch_sizes(named)
    tokens = {name: named[f"context.{node}.offsets"].shape[1] for name, node in _TOKENS.items()}
    prefix = sum(tokens.values()) + tokens["interval_tokens"]
    settings = sizes | tokens
    settings |= {
        "image_size": math.isqrt(named["context.placed.table"].shape[1] - prefix) * sizes["patch"],
        "classes": len(named["label.weight"]) - 1,
        "heads": sizes["width"] // len(first(named, "q_norm.weight")),
        "depths": [depth(named, "body"), depth(named, "u")],
        "hidden": first(named, "ffn.down.weight").shape[1],
        "v_branch": any(key.startswith(("v.", "v_head.")) for key in named),
    }
    is_published = sizes["width"] in _SIZES and sizes["patch"] in (16, 32)
    size = f"{_SIZES[sizes['width']]}{sizes['patch']}" if is_published else "b16"
    return InferredConfig(f"pmf_{size}", settings)


PMF = CheckpointFormat("pMF", _NAMES, unused=("rope_freqs",), read=_read, interleaved_rope=True)
