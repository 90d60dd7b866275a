doc: DeCo's decoder (Ma et al.), a small MLP on each pixel with its own condition.
extends: decoupled

params:
  depths: [12, 3]
  pixel_width: {default: 32, min: 1, doc: Of each pixel in the decoder}

nodes:
  head:
    in: body.s
    nodes:
      spread: {op: per_pixel, patch: $patch, width: $pixel_width}
      act:    {op: silu}
      pixels: {op: patchify, in: z, patch: 1}
      placed: {op: concat_cosines, period: $patch}
      lift:   {op: linear, width: $pixel_width}
      mix:    {op: linear, width: $pixel_width}
      stage:  {op: deco_block, in: [_, act], repeat: "$depths[1]"}
      normed: {op: layer_norm, affine: false}
      out:    {op: linear, width: $channels, init: zero}
      image:  {op: unpatchify, patch: 1}

modules:
  deco_block:
    inputs: [x, cond]
    nodes:
      mod:   {op: linear, in: cond, width: 3 * $x.width, init: zero}
      m:     {op: split, into: [shift, scale, gate]}
      norm:  {op: layer_norm, in: x}
      moved: {op: modulate, in: [_, m.shift, m.scale]}
      ffn:   {op: mlp, ratio: 1, activation: silu}
      res:   {op: gated_add, in: [x, _, m.gate]}
