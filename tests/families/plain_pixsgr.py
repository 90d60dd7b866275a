"""PixSGR. Its sparse attention is dense attention here, under a mask."""

import math

import torch
import torch.nn.functional as F
from families.plain_layers import (
    conv3,
    embed_label,
    embed_time,
    grid_of,
    jit_block,
    jit_embed,
    jit_head,
    linear,
    patchify,
    places,
    repa,
    split_prefix,
    swiglu,
    to_image,
    to_tokens,
    with_context,
)


def doubled(image):
    return image.repeat_interleave(2, -1).repeat_interleave(2, -2)


def ranks(logits):
    """0 for each query's best key."""
    return logits.argsort(descending=True).argsort()


def children(coarse_logits, grid, count, all_share):
    """The best coarse tokens give all four children, and the next the one in the query's place."""
    row, column = (place[:, 0] for place in places(grid))
    parent, corner = row // 2 * (grid[1] // 2) + column // 2, row % 2 * 2 + column % 2
    give_all = int(count * all_share) // 4
    give_one = count - 4 * give_all
    rank = ranks(coarse_logits)[..., parent, :][..., parent]
    return (rank < give_all) | (rank < give_all + give_one) & (corner[:, None] == corner)


def windows(grid, side, shift):
    row, column = ((place + shift) // side for place in places(grid))
    return (row == row.T) & (column == column.T)


def neighbourhoods(grid, side):
    """At an edge, the square is pushed inwards."""
    reach = side // 2
    near_row, near_column = (
        (place.clamp(reach, length - 1 - reach) - place.T).abs() <= reach
        for place, length in zip(places(grid), grid, strict=True)
    )
    return near_row & near_column


def pixsgr(w, z, t, y, s):
    label = embed_label(w.label, y)
    cond = F.silu(embed_time(w.time, t) + label)
    x, patch, grid = jit_embed(w.embed, z, s.patch), s.patch, grid_of(z, s.patch)
    thin, wide, sparse = s.depths
    outputs = {}

    for i in range(thin):
        x, _ = jit_block(w.body.thin[i], x, cond, s.heads, grid)
    if thin:
        x = swiglu(w.body.expand, x)
    if s.early_prediction:
        outputs["early"] = jit_head(w.early, x, cond, patch, grid)
    for i in range(wide):
        if thin + i == s.context_start:
            x = with_context(w.context, x, label)
        x, logits = jit_block(w.body.wide[i], x, cond, s.heads, grid)
        if thin + i + 1 == s.repa_depth:
            outputs["repa"] = repa(w.repa, x, grid, "conv")

    if sparse:
        logits = logits[..., s.context_tokens :, s.context_tokens :]
        coarse = doubled(to_image(split_prefix(x, grid)[1], grid))
        patch, grid = patch // 2, grid_of(coarse)
        detail = to_image(linear(w.body.refine.detail, patchify(z, patch)), grid)
        x = to_tokens(conv3(w.body.refine.out, torch.cat([coarse, detail], 1)))
    stage = w.body.sparse if s.fine_attention == "sparse" else w.body.local
    for i in range(sparse):
        if s.fine_attention == "dense":
            allowed = None
        elif s.fine_attention == "window":
            allowed = windows(grid, s.window, shift=i % 2 * s.window // 2)
        elif s.fine_attention == "neighbourhood":
            allowed = neighbourhoods(grid, s.neighbourhood)
        elif i == 0:
            allowed = children(logits, grid, s.top_k[0], s.all_share)
        else:
            allowed = ranks(logits) < s.top_k[i]
        x, logits = jit_block(stage[i], x, cond, s.heads, grid, allowed=allowed)

    if s.head_type == "linear":
        return {"prediction": jit_head(w.head, x, cond, patch, grid), **outputs}
    image = to_image(x, grid)
    for i in range(int(math.log2(patch))):
        image = F.silu(conv3(w.head.grow[i].conv, doubled(image)))
    return {"prediction": conv3(w.head.out, image), **outputs}
