"""PixelU, DiT-UNet and U-ViT. Each `s` holds the settings, under the names of the parameters."""

from functools import partial

import torch
import torch.nn.functional as F
from families.plain_layers import (
    attention,
    conv3,
    embed_label,
    embed_time,
    grid_of,
    jit_block,
    jit_embed,
    jit_head,
    layer_norm,
    linear,
    mlp,
    on_grid,
    patchify,
    repa,
    shuffle,
    sinusoid,
    split_prefix,
    unpatchify,
    unshuffle,
    with_context,
)


def shrink(w, image, kind="unshuffle"):
    if kind == "max_pool":
        return F.max_pool2d(image, 2)
    if kind == "conv":
        return conv3(w.conv, image, bias=False, stride=2)
    return unshuffle(conv3(w.conv, image, bias=False))


def grow(w, image):
    return shuffle(conv3(w.conv, image, bias=False))


def fuse(w, x, skip, kind="concat_linear"):
    skip = F.pad(skip, (0, 0, x.shape[1] - skip.shape[1], 0))  # zero at the in-context tokens
    if kind == "add":
        return x + skip
    return linear(w.out, x + skip if kind == "add_linear" else torch.cat([x, skip], -1))


def pixelu(w, z, t, y, s):
    label = embed_label(w.label, y)
    cond = F.silu(embed_time(w.time, t) + label)
    x, grid = jit_embed(w.embed, z, s.patch), grid_of(z, s.patch)
    levels = len(s.depths) // 2
    context_start = sum(s.depths[:levels]) if levels else s.depths[0] // 3
    outputs, done, skips = {}, 0, []

    def block(weights, x):
        nonlocal done
        if s.context_tokens and done == context_start:
            x = with_context(w.context, x, label)
        x, _ = jit_block(weights, x, cond, s.heads, grid)
        done += 1
        if done == s.repa_depth:
            outputs["repa"] = repa(w.repa, x, grid, s.repa_projector)
        return x

    for level, depth in enumerate(s.depths[:levels]):
        down = w.body.down[level]
        skips.append([x := block(down.stage[i], x) for i in range(depth)])
        if s.downsample != "none":
            x, grid = on_grid(partial(shrink, down.shrink, kind=s.downsample), x, grid)
    for i in range(s.depths[levels]):
        x = block(w.body.middle[i], x)
    for level, depth in enumerate(s.depths[levels + 1 :]):
        up, left = w.body.up[level], skips.pop()
        if s.downsample != "none":
            x, grid = on_grid(partial(grow, up.grow), x, grid)
        for i in range(depth):
            if left and s.skip != "none":
                x = fuse(up.stage[i].fuse, x, left.pop(), s.skip)
            x = block(up.stage[i].block, x)
    return {"prediction": jit_head(w.head, x, cond, s.patch, grid), **outputs}


def dit_unet(w, z, t, y, s):
    cond = F.silu(embed_time(w.time, t) + embed_label(w.label, y))
    x, grid = jit_embed(w.embed, z, s.patch), grid_of(z, s.patch)
    levels, skips = len(s.depths) // 2, []

    def stage(weights, x, depth):
        heads = s.heads * x.shape[-1] // s.width  # a head has one width at every level
        for i in range(depth):
            x, _ = jit_block(weights[i], x, cond, heads, grid)
        return x

    for level, depth in enumerate(s.depths[:levels]):
        down = w.body.down[level]
        skips.append(stage(down.stage, x, depth))
        x, grid = on_grid(partial(shrink, down.shrink), skips[-1], grid)
    x = stage(w.body.middle, x, s.depths[levels])
    for level, depth in enumerate(s.depths[levels + 1 :]):
        up = w.body.up[level]
        x, grid = on_grid(partial(grow, up.grow), x, grid)
        x = stage(up.stage, fuse(up.fuse, x, skips.pop()), depth)
    return {"prediction": jit_head(w.head, x, cond, s.patch, grid)}


def uvit(w, z, t, y, s):
    """The norms have JiT's epsilon, 1e-6, where the authors' code has 1e-5."""

    def block(w, x):
        x = x + attention(w.attn, layer_norm(x, w.norm1), s.heads, qkv_bias=False)[0]
        return x + mlp(w.ffn, layer_norm(x, w.norm2), F.gelu)

    label = [embed_label(w.label, y)] if s.classes else []
    patches, grid = linear(w.embed.patches.widen, patchify(z, s.patch)), grid_of(z, s.patch)
    x = torch.cat([*label, sinusoid(999 * t, s.width), patches], 1) + w.embed.placed.table
    skips = [x := block(w.body.down[0].stage[i], x) for i in range(s.depths[0])]
    x = block(w.body.middle[0], x)
    for i in range(s.depths[2]):
        up = w.body.up[0].stage[i]
        x = block(up.block, fuse(up.fuse, x, skips.pop()))
    x = linear(w.head.out, layer_norm(split_prefix(x, grid)[1], w.head.normed))
    image = unpatchify(x, s.patch, grid)
    return {"prediction": conv3(w.head.conv, image) if s.final_conv else image}
