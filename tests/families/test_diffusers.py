"""DiT and the DDPM U-Net against diffusers' models with the same weights."""

import re

import pytest
import torch
from support import example_inputs, randomised
lazy from diffusers import DiTTransformer2DModel, UNet2DModel

import archspec


def renamed(weights, rules):
    """Apply each substitution to each key, and join q, k and v, which we keep in one layer."""
    ours = {}
    for key, tensor in weights.items():
        if re.search(r"to_[kv]\.", key):
            continue
        if "to_q." in key:
            tensor = torch.cat([weights[key.replace("to_q", f"to_{part}")] for part in "qkv"])
        for pattern, replacement in {"to_q": "qkv", "to_out.0": "out", **rules}.items():
            key = re.sub(pattern, replacement, key)
        ours[key] = tensor
    return ours


@pytest.mark.slow
@torch.no_grad()
def test_the_ddpm_unet():
    """Conventions: it reads 1000 t, and its 1x1 shortcut convolutions are our linear layers."""
    theirs = UNet2DModel(
        block_out_channels=(128, 256, 256, 256),
        down_block_types=("DownBlock2D", "AttnDownBlock2D", "DownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "UpBlock2D", "AttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=None,
        num_class_embeds=11,
    )
    rules = {
        r"time_embedding.linear_(\d)": r"time.fc\1",
        "class_embedding": "label",
        "conv_in": "embed",
        r"attentions\.(\d)": r"resnets.\1.attn",
        "mid_block.resnets": "middle",
        "_blocks": "",
        "resnets": "stage",
        "group_norm": "norm",
        "time_emb_proj": "time",
        "conv_shortcut": "short",
        "downsamplers.0.conv": "shrink",
        "upsamplers.0": "grow",
        "conv_norm_out": "head.norm",
        "conv_out": "head.out",
    }
    weights = renamed(randomised(theirs).eval().state_dict(), rules)
    ours = archspec.build("ddpm_unet", classes=10).eval()
    ours.load_state_dict(
        {k: v.flatten(1) if "short.weight" in k else v for k, v in weights.items()}
    )
    z, t, y = example_inputs(ours.spec)
    expected = theirs(z, 1000 * t, y).sample
    assert expected.std() > 0.1
    torch.testing.assert_close(ours(z, t, y), expected, atol=1e-4, rtol=0)


@torch.no_grad()
def test_dit():
    """Conventions: each of its blocks has its own time and label embedder, which we tie; its
    frequencies end at the period unless their shift is 0; and its patch embedding is a convolution.
    """
    theirs = DiTTransformer2DModel(
        4, 16, in_channels=4, num_layers=3, num_embeds_ada_norm=10, norm_eps=1e-6
    )
    first = randomised(theirs).eval().transformer_blocks[0].norm1.emb
    first.time_proj.downscale_freq_shift = 0
    for block in theirs.transformer_blocks:
        block.norm1.emb = first
    rules = {
        r".*timestep_embedder.linear_(\d)": r"time.fc\1",
        ".*embedding_table": "label",
        "pos_embed.proj": "embed.widen",
        "transformer_blocks": "body",
        "norm1.linear": "mod",
        "attn1": "attn",
        "ff.net.0.proj": "ffn.up",
        "ff.net.2": "ffn.down",
        "proj_out_1": "head.mod",
        "proj_out_2": "head.out",
    }
    weights = renamed(theirs.state_dict(), rules)
    weights["embed.widen.weight"] = weights["embed.widen.weight"].permute(0, 2, 3, 1).flatten(1)
    ours = archspec.build("dit_b2", width=64, heads=4, depths=3, channels=4, classes=10).eval()
    ours.load_state_dict(weights)
    z, t, y = example_inputs(ours.spec)
    expected = theirs(z, t, y).sample
    assert expected.std() > 0.1
    torch.testing.assert_close(ours(z, t, y), expected, atol=1e-4, rtol=0)
