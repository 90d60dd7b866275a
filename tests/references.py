"""Tiny pMF, MiniT2I and HDiT models, with what their official code computes from them in float32.

The arrays follow the official conventions: pMF's time is 1 - ours, and HDiT's is sigma.
"""

import re

import numpy as np
import torch
from safetensors.torch import load_file
from support import GOLDEN

import archspec
from archspec.api import overrides_of
from archspec_runtime.convert.importing import import_model, rearranged, renamed
from archspec_runtime.convert.minit2i import MINIT2I
from archspec_runtime.convert.pmf import PMF
from archspec_runtime.store.model_file import with_weights

REFERENCES = GOLDEN / "references"
LAYOUTS = {"pmf_tiny": PMF, "minit2i_tiny": MINIT2I}
# What the arrays were made with, where neither the tensors nor the family's recipe say it.
SETTINGS = {
    "pmf_tiny": {},
    "minit2i_tiny": {"image_size": 16, "text_tokens": 7},
    "hdit_tiny": {
        "image_size": 16,
        "classes": 10,
        "patch": 2,
        "widths": [32, 64],
        "depths": [2, 2],
        "head_width": 16,
        "window": 4,
        "cond_width": 32,
        "sample.steps": 5,
    },
}
_HDIT_NAMES = {
    r"time_emb": "time.code",
    r"time_in_proj": "time.out",
    r"aug_emb": "augmentation.code",
    r"aug_in_proj": "augmentation.out",
    r"class_emb": "label",
    r"mapping\.(in|out)_norm": r"cond.norm_\1",
    r"mapping\.blocks\.(\d)\.norm": r"cond.layers.\1.norm",
    r"mapping\.blocks\.(\d)": r"cond.layers.\1.mlp",
    r"patch_in\.proj": "embed.widen",
    r"(down|up)_levels\.0": r"body.\1.0.stage",
    r"mid_level": "body.middle",
    r"merges\.0\.proj": "body.down.0.shrink.out",
    r"splits\.0\.proj": "body.up.0.grow.widen",
    r"splits\.0\.fac": "body.up.0.grow.share.weight",
    r"self_attn\.norm\.linear": "norm1.gain",
    r"ff\.norm\.linear": "norm2.gain",
    r"\.scale$": ".weight",
    r"self_attn\.weight": "attn.mix.q_norm.scale",
    r"self_attn": "attn",
    r"\bff\b": "ffn",
    r"_proj": "",
    r"out_norm": "head.norm",
    r"patch_out\.proj": "head.out",
}


def official_weights(name):
    return load_file(REFERENCES / f"{name}.safetensors")


def as_ours(name, theirs):
    """Tensors that are keyed and shaped as the official weights are, as a state dict of ours."""
    if layout := LAYOUTS.get(name):
        return rearranged(layout, renamed(layout, theirs))
    ours = {}
    for key, tensor in theirs.items():
        if "up_proj" in key:  # their GELU acts on the second half
            tensor = tensor.roll(len(tensor) // 2, 0)
        for old, new in _HDIT_NAMES.items():
            key = re.sub(old, new, key)
        if not key.endswith("freqs"):
            ours[key] = tensor
    return ours


def golden(name, **settings):
    """Our model with the official weights and recipe, and the arrays. Keywords as for `load`."""
    settings = SETTINGS[name] | settings
    if layout := LAYOUTS.get(name):
        file = REFERENCES / f"{name}.safetensors"
        model = import_model(layout, file, overrides=overrides_of(settings))
    else:
        spec = archspec.load("lib/hdit", **settings)
        model = with_weights(spec, as_ours(name, official_weights(name)), name)
    with np.load(REFERENCES / f"{name}_expected.npz") as arrays:
        return model, {key: torch.tensor(values) for key, values in arrays.items()}


def gradient(name, model, key):
    """The model's gradient as the array `grad.KEY` has it, though ours is fused and reordered."""
    theirs, key = official_weights(name), key.removeprefix("grad.")
    numbered = {other: torch.zeros_like(tensor) for other, tensor in theirs.items()}
    numbered[key] = torch.arange(1.0, theirs[key].numel() + 1).view(theirs[key].shape)
    [(ours, numbers)] = [item for item in as_ours(name, numbered).items() if item[1].any()]
    found = model.get_parameter(ours).grad[numbers > 0]
    return found[numbers[numbers > 0].argsort()].view(theirs[key].shape)


def text_of(arrays):
    """MiniT2I's features and mask, as the model takes them."""
    return torch.cat([arrays["text"], arrays["mask"][..., None].float()], dim=-1)


def assert_matches(found, expected):
    """Within 1e-4 of the largest magnitude: each image's own, or each value's in a list of them."""
    assert found.shape == expected.shape
    size = expected.abs()
    if size.ndim > 1:
        size = size.amax((1, 2, 3), keepdim=True) if size.ndim == 4 else size.max()
    error = (found.detach() - expected).abs()
    assert (error <= 1e-4 * size).all(), f"off by {(error / size).max():.2g} of the largest"
