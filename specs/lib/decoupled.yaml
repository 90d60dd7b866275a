doc: A JiT trunk that ends in a condition for each token, from which a decoder makes the image.
extends: jit

params:
  depths: {default: [8, 4], doc: The blocks in the trunk and in the decoder}
  context_start: 4

require:
  - that: len($depths) == 2
    else: there are two stages, the trunk and the decoder
    hint: as in [8, 4]

nodes:
  body:
    in: embed
    nodes:
      stage: {op: $block_op, in: [_, cond], repeat: "$depths[0]"}
      grid: {op: drop_prefix}
      s:    {op: condition, in: [_, time]}

modules:
  per_pixel:
    doc: From each token, a vector for each pixel of its patch.
    params: {patch: int, width: int, init: xavier}
    nodes:
      out:    {op: linear, width: $patch ** 2 * $width, init: $init}
      spread: {op: shuffle, factor: $patch}
