doc: >-
  MiniT2I: text and patches in two streams with their own weights, which attend together. It does
  not read t. The defaults are B/16.
extends: base
imports: [heads]

params:
  image_size: 512
  classes: 0
  patch:        {default: 16, min: 1, doc: A patch's side in pixels}
  width:        {default: 768, min: 1, doc: Of each token}
  heads:        {default: 12, min: 1, doc: Of attention}
  head_width:   {type: int, default: $width / $heads, min: 1, doc: Of attention}
  depths:       {default: [2, 17], min: 0, doc: "The blocks on the text alone, then those on both streams"}
  ratio:        {default: 2.6667, min: 0, doc: Of an MLP's width to the tokens'}
  hidden:       {type: int, default: 8 * ceil($ratio * $width // 1 / 8), min: 1, doc: Of each MLP}
  bottleneck:   {default: 128, min: 0, doc: The patch embedding's inner width; 0 is none}
  text_encoder: {default: google/flan-t5-large, doc: "A frozen `transformers` model, by name or folder"}
  text_width:   {default: 1024, min: 1, doc: Of its features}
  text_tokens:  {default: 256, min: 1, doc: A caption is padded or cut to this many}
  dropout:      {default: 0.0, min: 0, max: 0.99, doc: In the blocks}

require:
  - that: len($depths) == 2
    else: there is a depth for the text alone and one for both streams
    hint: as in [2, 17]

inputs:
  text: {type: text, tokens: $text_tokens, width: $text_width, encoder: $text_encoder}

nodes:
  words:    {op: text_sequence, in: text}
  caption:  {op: linear, width: $width, bias: false, init: torch}
  preamble: {op: minit2i_text_block, repeat: "$depths[0]", heads: $heads, head_width: $head_width, hidden: $hidden}
  embed:    {op: jit_embed, in: z, patch: $patch, bottleneck: $bottleneck, width: $width}
  context:  {op: copy_prefix, in: [_, preamble]}
  body:     {op: minit2i_block, repeat: "$depths[1]", heads: $heads, head_width: $head_width, hidden: $hidden}
  head:     {op: linear_head, patch: $patch, channels: $channels}

edit:
  blocks: {dropout?: $dropout}
  # Xavier's bounds for a convolution, and for each half of a gated layer alone.
  embed.narrow: {init_scale?: sqrt(($in.width + $bottleneck) / ($in.width + $bottleneck * $patch ** 2))}
  ffn.up: {init_scale?: sqrt(($in.width + 2 * $spec.hidden) / ($in.width + $spec.hidden))}

outputs: {prediction: head}

modules:
  minit2i_block:
    doc: The prefix is one stream and the grid another. They share only the attention.
    params: {heads: int, head_width: int, hidden: int, dropout: 0.0}
    offers: [hidden, dropout]
    nodes:
      text:      {op: keep_prefix, in: x}
      text_in:   {op: minit2i_qkv, width: $heads * $head_width}
      image:     {op: drop_prefix, in: x}
      image_in:  {op: minit2i_qkv, width: $heads * $head_width}
      qkv:       {op: copy_prefix, in: [image_in, text_in]}
      attn:      {op: attend, heads: $heads, qk_norm: rms, rope: axial_and_prefix}
      text_mix:  {op: keep_prefix, in: attn}
      text_out:  {op: minit2i_update, in: [text, _]}
      image_mix: {op: drop_prefix, in: attn}
      image_out: {op: minit2i_update, in: [image, _]}
      both:      {op: copy_prefix, in: [image_out, text_out]}

  minit2i_text_block:
    doc: The same on one stream.
    params: {heads: int, head_width: int, hidden: int, dropout: 0.0}
    offers: [hidden, dropout]
    nodes:
      text_in:  {op: minit2i_qkv, width: $heads * $head_width}
      attn:     {op: attend, heads: $heads, qk_norm: rms, rope: axial_and_prefix}
      text_out: {op: minit2i_update, in: [x, _]}

  minit2i_qkv:
    doc: A stream's part before attention.
    params: {width: int}
    nodes:
      norm: {op: rms_norm}
      qkv:  {op: linear, width: 3 * $width, init: torch}

  minit2i_update:
    doc: A stream's part after attention.
    params: {hidden: 8 * $x.width // 3, dropout: 0.0}
    offers: [dropout]
    inputs: [x, mixed]
    nodes:
      out:  {op: linear, in: mixed, width: $x.width, init: torch}
      res1: {op: add, in: [x, _]}
      norm: {op: rms_norm}
      ffn:  {op: swiglu, hidden: $hidden, bias: false}
      res2: {op: add, in: [res1, _]}

train:
  noise_scale: 2
  flip: false  # a caption may say left or right
  steps: 250_000
  lr: 4e-4
  warmup_steps: 5000
  ema: [0.99995]

sample:
  solver: euler
  steps: 100
  floor: 0.05
  cfg: 2.5
  cfg_interval: [0, 1]
