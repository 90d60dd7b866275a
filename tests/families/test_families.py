"""Families against plain PyTorch models, written from their definitions and not from the specs.

The plain models take only the weights' names and the order of their channels from archspec.
"""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from families.plain_decoupled import ddt, deco, on_jit_trunk, on_own_trunk, pixeldit
from families.plain_layers import Weights
from families.plain_pixsgr import pixsgr
from families.plain_u_shaped import dit_unet, pixelu, uvit
from support import TINY, example_inputs, randomised

import archspec

# No grid is square, so that rows cannot pass for columns.
SIZES = {"image_size": [8, 12], "patch": 2, "width": 32, "heads": 2, "classes": 5}
REPA = {"repa_depth": 3, "repa_width": 6}
PIXELU = {**SIZES, **REPA, "depths": [2, 1, 2], "context_tokens": 3}
PIXSGR = {**SIZES, "image_size": [16, 24], "patch": 4, "depths": [1, 2, 3]}
PIXSGR |= {"context_tokens": 3, "context_start": 2, "top_k": [16, 9, 5]}
DECOUPLED = {**SIZES, "patch": 4, "depths": [2, 2]}
ON_JIT = {**DECOUPLED, "context_tokens": 3, "context_start": 1}

# The plain models are told these, and the specs are left to their defaults.
DEFAULTS = {
    "skip": "concat_linear",
    "downsample": "unshuffle",
    "repa_depth": 0,
    "repa_projector": "conv",
    "early_prediction": True,
    "fine_attention": "sparse",
    "all_share": 0.75,
    "window": 8,
    "neighbourhood": 7,
    "head_type": "conv",
    "final_conv": True,
}

FAMILIES = {
    "pixelu_tiny": (pixelu, PIXELU),
    "pixsgr_b16": (pixsgr, PIXSGR),
    "dit_unet_tiny": (dit_unet, {**SIZES, "patch": 1, "width": 16, "depths": [2, 1, 1, 2, 1]}),
    "uvit_tiny": (uvit, {**SIZES, "depths": [2, 1, 2]}),
    "ddt_tiny": (partial(on_own_trunk, ddt), DECOUPLED),
    "deco_tiny": (partial(on_own_trunk, deco), DECOUPLED),
    "pixeldit_tiny": (partial(on_own_trunk, pixeldit), {**DECOUPLED, "pixel_width": 8}),
    "jit_ddt_b16": (partial(on_jit_trunk, ddt), ON_JIT),
    "jit_deco_b16": (partial(on_jit_trunk, deco), ON_JIT),
    "jit_pixeldit_b16": (partial(on_jit_trunk, pixeldit), {**ON_JIT, "pixel_width": 8}),
}

# None takes a setting away.
COARSE = {"top_k": None, "head_type": "linear"}
VARIANTS = [
    ("pixelu_tiny", {"skip": "add", "downsample": "max_pool", "repa_projector": "linear"}),
    ("pixelu_tiny", {"skip": "add_linear", "downsample": "conv", "repa_depth": 4}),
    ("pixelu_tiny", {"skip": "none", "context_tokens": 0, **dict.fromkeys(REPA)}),
    ("pixelu_tiny", {"downsample": "none", "depths": [3, 1, 2]}),
    ("pixelu_tiny", {"depths": [1, 2, 1, 1, 2], "patch": 1, "width": 16}),
    ("pixelu_tiny", {"depths": [3], "repa_projector": "mlp"}),
    ("pixsgr_b16", {"all_share": 1, "head_type": "linear", **REPA}),
    ("pixsgr_b16", {"all_share": 0, "image_size": [32, 40], "patch": 8}),
    ("pixsgr_b16", {"fine_attention": "window", "top_k": None, "image_size": [16, 32]}),
    ("pixsgr_b16", {"fine_attention": "neighbourhood", "top_k": None}),
    ("pixsgr_b16", {"fine_attention": "dense", "top_k": None}),
    ("pixsgr_b16", {"depths": [1, 2, 0], **COARSE}),
    ("pixsgr_b16", {"depths": [0, 3, 0], **COARSE, "early_prediction": False}),
    ("uvit_tiny", {"classes": 0, "final_conv": False}),
]
CASES = [(name, {}) for name in FAMILIES] + VARIANTS

ELSEWHERE = {
    "test_jit.py": ["jit"],
    "test_diffusers.py": ["dit", "ddpm_unet"],
    "test_official_code.py": ["pmf", "minit2i", "hdit"],
    "test_pixnerd.py": ["pixnerd"],
}

# In float64, what remains is the rounding of the model's float32 tables and angles.
assert_close = partial(torch.testing.assert_close, atol=1e-6, rtol=1e-6)


def gradients(outputs, weights):
    """Raises if a weight has no part in any output."""
    loss = sum(x.sin().sum() / x.numel() ** 0.5 for x in outputs.values())
    return torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(weights.values()))])


@pytest.mark.parametrize(
    ("name", "changes"),
    CASES,
    ids=["-".join([name, *(f"{k}={v}" for k, v in changes.items())]) for name, changes in CASES],
)
def test_it_is_the_plain_model(name, changes):
    plain, settings = FAMILIES[name]
    settings = {key: value for key, value in (settings | changes).items() if value is not None}
    model = randomised(archspec.build(name, **settings)).double().eval()
    z, t, y = example_inputs(model.spec)
    inputs = z.double(), t.double(), y
    weights = model.state_dict(keep_vars=True)

    expected = plain(Weights(weights), *inputs, SimpleNamespace(DEFAULTS | settings))
    found = model(*inputs, outputs=list(model.spec.graph.outputs))
    assert_close(found, expected)
    assert torch.allclose(gradients(found, weights), gradients(expected, weights), atol=1e-5)
    with torch.no_grad():  # which takes the fused attention
        assert_close(model(*inputs, outputs=list(model.spec.graph.outputs)), expected)


def test_every_family_has_a_reference():
    here = {name.rpartition("_")[0] for name in FAMILIES}
    assert {name.removesuffix("_tiny") for name in TINY} <= here.union(*ELSEWHERE.values())
