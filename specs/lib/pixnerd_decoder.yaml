doc: PixNerd's decoder (Wang et al.), a small MLP on each pixel whose weights its patch predicts.
extends: decoupled

params:
  depths: [26, 4]
  pixel_width: {default: 64, min: 1, doc: Of each pixel in the decoder}

nodes:
  head:
    in: z
    nodes:
      pixels: {op: patchify, patch: 1}
      placed: {op: concat_cosines, period: $patch}
      lift:   {op: linear, width: $pixel_width}
      stage:  {op: nerf_block, in: [_, body.s], repeat: "$depths[1]"}
      normed: {op: rms_norm}
      out:    {op: linear, width: $channels, init: zero}
      image:  {op: unpatchify, patch: 1}

modules:
  nerf_block:
    doc: x + SiLU(RMSNorm(x) A) B. Each token of `cond` gives its patch A and B, with unit columns.
    params: {hidden: 2 * $x.width}
    inputs: [x, cond]
    nodes:
      weights: {op: linear, in: cond, width: 2 * $hidden * $x.width}
      w:       {op: split, into: [a, b]}
      a:       {op: normalize, in: w.a, columns: $hidden}
      b:       {op: normalize, in: w.b, columns: $x.width}
      norm:    {op: rms_norm, in: x}
      up:      {op: matmul, in: [_, a]}
      act:     {op: silu}
      down:    {op: matmul, in: [_, b]}
      res:     {op: add, in: [x, _]}

train:
  predict: v
