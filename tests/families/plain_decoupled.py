"""DDT, DeCo and PixelDiT: a trunk gives each patch a condition, and a decoder draws the patch.

Pixels are (batch, patches, p², width), so each patch's stay together, as their authors keep them.
"""

from functools import partial

import torch
import torch.nn.functional as F
from families.plain_layers import (
    attention,
    embed_label,
    embed_time,
    frequencies,
    grid_of,
    jit_block,
    jit_embed,
    jit_rope,
    layer_norm,
    linear,
    mlp,
    modulate,
    patchify,
    places,
    rms_norm,
    sincos,
    split_prefix,
    stored_pairs,
    to_image,
    turn,
    unpatchify,
    with_context,
)


def ddt_rope(x, grid):
    """Coordinates run from 0 to 16 along each side, and the pairs alternate: column, row."""
    row, column = (
        16 * (place * frequencies(x.shape[-1] // 4)) / (side - 1)
        for place, side in zip(places(grid), grid, strict=True)
    )
    row_pairs, column_pairs = stored_pairs(x).chunk(2, -2)
    pairs = torch.stack([column_pairs, row_pairs], -2).flatten(-3, -2)
    return turn(pairs, torch.stack([column, row], -1).flatten(1))


def ddt_trunk(w, z, t, y, s):
    time = embed_time(w.time, t, period=10)
    cond = F.silu(time + embed_label(w.label, y))
    x, grid = linear(w.embed.widen, patchify(z, s.patch)), grid_of(z, s.patch)
    for i in range(s.depths[0]):
        x, _ = jit_block(w.body.stage[i], x, cond, s.heads, grid, ddt_rope, bias=False)
    return F.silu(time + x)


def jit_trunk(w, z, t, y, s):
    time, label = embed_time(w.time, t), embed_label(w.label, y)
    x, grid = jit_embed(w.embed, z, s.patch), grid_of(z, s.patch)
    for i in range(s.depths[0]):
        if i == s.context_start:
            x = with_context(w.context, x, label)
        x, _ = jit_block(w.body.stage[i], x, F.silu(time + label), s.heads, grid)
    return F.silu(time + split_prefix(x, grid)[1])


def by_pixel(x, patch):
    return x.unflatten(-1, (patch * patch, -1))


def ddt(w, z, cond, s, rope, bias):
    x, grid = linear(w.tokens.widen, patchify(z, s.patch)), grid_of(z, s.patch)
    for i in range(s.depths[1]):
        x, _ = jit_block(w.stage[i], x, cond, s.heads, grid, rope, bias)
    return linear(w.image.out, modulate(layer_norm(x), *linear(w.image.mod, cond).chunk(2, -1)))


def deco(w, z, cond, s, **_):
    v, u = (place.double() / (s.patch - 1) for place in places((s.patch, s.patch)))
    a, b = torch.cartesian_prod(*[torch.linspace(0, 8, 8, dtype=torch.float64)] * 2).T
    code = (torch.pi * a * u).cos() * (torch.pi * b * v).cos() / (1 + a * b)
    x = by_pixel(patchify(z, s.patch), s.patch)
    x = linear(w.mix, linear(w.lift, torch.cat([x, code.expand(*x.shape[:2], -1, -1)], -1)))
    cond = F.silu(by_pixel(linear(w.spread.out, cond), s.patch))
    for i in range(s.depths[1]):
        block = w.stage[i]
        shift, scale, gate = linear(block.mod, cond).chunk(3, -1)
        x = x + gate * mlp(block.ffn, modulate(layer_norm(x, block.norm), shift, scale), F.silu)
    return linear(w.out, layer_norm(x)).flatten(2)


def pixeldit(w, z, cond, s, rope, bias):
    x = linear(w.pixels.widen, patchify(z, 1)) + sincos(grid_of(z), s.pixel_width)
    x, grid = by_pixel(patchify(to_image(x, grid_of(z)), s.patch), s.patch), grid_of(z, s.patch)
    for i in range(s.depths[1]):
        block = w.stage[i]
        six = by_pixel(linear(block.mod.out, cond), s.patch)
        shift1, scale1, gate1, shift2, scale2, gate2 = six.chunk(6, -1)
        patches = modulate(rms_norm(block.norm1, x), shift1, scale1).flatten(2)
        mixed, _ = attention(block.attn, linear(block.compress, patches), s.heads, grid, rope, bias)
        x = x + gate1 * by_pixel(linear(block.expand.out, mixed), s.patch)
        x = x + gate2 * mlp(block.ffn, modulate(rms_norm(block.norm2, x), shift2, scale2), F.gelu)
    return linear(w.out, rms_norm(w.normed, x)).flatten(2)


def decoupled(trunk, decoder, w, z, t, y, s, **attends):
    """`attends` is how the trunk's attention is made, which the decoder's follows."""
    patches = decoder(w.head, z, trunk(w, z, t, y, s), s, **attends)
    return {"prediction": unpatchify(patches, s.patch, grid_of(z, s.patch))}


on_own_trunk = partial(decoupled, ddt_trunk, rope=ddt_rope, bias=False)
on_jit_trunk = partial(decoupled, jit_trunk, rope=jit_rope, bias=True)
