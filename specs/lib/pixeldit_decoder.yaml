doc: PixelDiT's decoder (Yu et al.), blocks on pixels that attend patch by patch.
extends: decoupled

params:
  depths: [10, 2]
  pixel_width: {default: 16, min: 1, doc: Of each pixel in the decoder}

nodes:
  head:
    in: z
    nodes:
      pixels: {op: jit_embed, patch: 1, bottleneck: 0, width: $pixel_width}
      stage:
        op: pixel_block
        in: [_, body.s]
        repeat: $depths[1]
        patch: $patch
        attention: {op: $attention, heads: $heads}
      normed: {op: rms_norm}
      out:    {op: linear, width: $channels, init: zero}
      image:  {op: unpatchify, patch: 1}

modules:
  pixel_block:
    params: {patch: int, attention: module}
    inputs: [x, cond]
    nodes:
      mod:      {op: per_pixel, in: cond, patch: $patch, width: 6 * $x.width, init: zero}
      m:        {op: split, into: [shift1, scale1, gate1, shift2, scale2, gate2]}
      norm1:    {op: rms_norm, in: x}
      mod1:     {op: modulate, in: [_, m.shift1, m.scale1]}
      patches:  {op: unshuffle, factor: $patch}
      compress: {op: linear, width: $cond.width}
      attn:     {op: $attention}
      expand:   {op: per_pixel, patch: $patch, width: $x.width}
      res1:     {op: gated_add, in: [x, _, m.gate1]}
      norm2:    {op: rms_norm}
      mod2:     {op: modulate, in: [_, m.shift2, m.scale2]}
      ffn:      {op: mlp}
      res2:     {op: gated_add, in: [res1, _, m.gate2]}
