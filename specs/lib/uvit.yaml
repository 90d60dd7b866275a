doc: >-
  U-ViT (Bao et al.): the label and the time are tokens, nothing is modulated, and
  long skips join blocks at one resolution. The defaults are S/2.
extends: pixelu

params:
  image_size: 32
  patch: 2
  width: 512
  heads: 8
  depths: [6, 1, 6]
  bottleneck: 0
  context_tokens: 0
  repa_depth: 0
  downsample: none
  skip: {op: concat_linear, init: truncated}
  norm: layer_norm
  attention: {op: attention, qkv_bias: false, qk_norm: none, rope: none, init: truncated}
  mlp: {op: mlp, init: truncated}
  block_op: {op: plain_block, heads: $heads, norm: $norm, attention: $attention, mlp: $mlp}
  final_conv: {default: true, doc: A 3x3 convolution on the image}

nodes:
  time: {op: sinusoid, in: t, width: $width, scale: 999}
  embed:
    in: z
    nodes:
      patches:  {op: jit_embed, patch: $patch, bottleneck: $bottleneck, width: $width, sincos: false, init: truncated}
      timed:    {op: add_prefix, in: [_, time], learned: false}
      labelled: {op: add_prefix, in: [_, label], learned: false, when: $classes > 0}
      placed:   {op: add_positions}
  head:
    in: body
    nodes:
      grid:   {op: drop_prefix}
      normed: {op: $norm}
      out:    {op: linear, width: $patch ** 2 * $channels, init: truncated}
      pixels: {op: shuffle, factor: $patch}
      conv:   {op: conv, width: $channels, when: $final_conv}
      image:  {op: unpatchify, patch: 1}

modules:
  plain_block:
    doc: A pre-norm transformer block. It ignores the condition.
    params: {heads: int, norm: module, attention: module, mlp: module, dropout: 0.0}
    offers: [dropout]
    inputs: [x, cond?]
    nodes:
      norm1: {op: $norm}
      attn:  {op: $attention, heads: $heads}
      res1:  {op: add, in: [x, _]}
      norm2: {op: $norm}
      ffn:   {op: $mlp}
      res2:  {op: add, in: [res1, _]}

sample: {floor: 0}  # the floor is JiT's own
