"""Checkpoints of the official MiniT2I code: diffusers folders, and those of its training."""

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

_TRAINING_NAMES = {  # and their names in a diffusers folder
    "img_embed": "img_embedder",
    "txt_embed": "txt_embedder",
    "t_embed": "t_embedder",
    "pooled_embed": "pooled_embedder",
    "txt_blocks": "txt_preamble_blocks",
    "blocks": "double_blocks",
    "proj": "attn_proj",
    "img_proj": "img_attn_proj",
    "txt_proj": "txt_attn_proj",
    "final_norm": "final_layer.norm_final",
    "final": "final_layer.linear",
}
_STREAM = {
    "qkv": "in.qkv",
    "norm1": "in.norm",
    "attn_proj": "out.out",
    "norm2": "out.norm",
    "mlp": "out.ffn",
}
_NAMES = {
    "mask_token": "words.mask_token",
    "txt_embedder": "caption",
    "img_embedder.proj1": "embed.narrow",
    "img_embedder.proj2": "embed.widen",
    "txt_preamble_blocks": "preamble",
    "double_blocks": "body",
    **{
        f"{theirs}{old}": f"{ours}_{new}"
        for theirs, ours in [("", "text"), ("txt_", "text"), ("img_", "image")]
        for old, new in _STREAM.items()
    },
    "q_norm": "attn.q_norm",
    "k_norm": "attn.k_norm",
    "w1": "up[0]",
    "w3": "up[1]",
    "w2": "down",
    "final_layer.norm_final": "head.norm",
    "final_layer.linear": "head.out",
}
_ARGUMENTS = {"image_size": "image_size", "prompt_length": "text_tokens", "llm": "text_encoder"}
_NOT_IN_TENSORS = {"image_size": "the image's size", "text_tokens": "how many tokens a text has"}
_SIZES = {(768, 1024): "b", (1248, 1024): "l"}  # by the widths of the model and of its text


def _read(named: Weights, arguments: Mapping[str, Any]) -> InferredConfig:
    if (style := arguments.get("rope_style", "jax")) != "jax":  # its tensors would fit all the same
        raise ValueError(f"rope_style {style!r}")
    head = len(first(named, "q_norm.weight"))
    settings: dict[str, Any] = patch_sizes(named) | {
        "heads": len(first(named, "qkv.weight")) // (3 * head),
        "head_width": head,
        "depths": [depth(named, "preamble"), depth(named, "body")],
        "hidden": first(named, "ffn.down.weight").shape[1],
        "text_width": named["caption.weight"].shape[1],
    }
    settings |= {ours: arguments[name] for name, ours in _ARGUMENTS.items() if name in arguments}
    if size := _SIZES.get((settings["width"], settings["text_width"])):
        return InferredConfig(f"minit2i_{size}16", settings)
    unknown = {name: words for name, words in _NOT_IN_TENSORS.items() if name not in settings}
    return InferredConfig("minit2i_b16", settings, unknown)


MINIT2I = CheckpointFormat(
    "MiniT2I",
    _TRAINING_NAMES | _NAMES,
    unused=("t_embedder", "pooled_embedder", "pos_embed"),
    read=_read,
    sets={"1": "ema", "raw": "model"},
)
