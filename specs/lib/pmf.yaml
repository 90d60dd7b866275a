doc: >-
  pMF, the pixel MeanFlow: a flat transformer that draws an image in one step. Its conditions are
  tokens, and it does not read t. The defaults are B/16.
extends: base
imports: [heads]

params:
  patch:           {type: int, default: min($image_size) / 16, min: 1, doc: A patch's side in pixels}
  width:           {default: 768, min: 1, doc: Of each token}
  heads:           {default: 12, min: 1, doc: Of attention}
  depths:          {default: [8, 8], min: 0, doc: "The shared blocks, then those of each branch"}
  hidden:          {type: int, default: 8 * ceil(8 * $width // 3 / 8) if $width > 1024 else 8 * $width // 3, min: 1, doc: Of each MLP}
  bottleneck:      {type: int, default: 256 if $width > 1024 else 128, min: 0, doc: The patch embedding's inner width; 0 is none}
  label_tokens:    {default: 8, min: 1, doc: That carry the label}
  guidance_tokens: {default: 4, min: 1, doc: That carry the guidance scale}
  interval_tokens: {default: 2, min: 1, doc: That carry each end of its interval}
  span_tokens:     {default: 4, min: 1, doc: That carry the step's length}
  v_branch:        {default: true, doc: "The branch for the output `instant`, which only training reads"}
  dropout:         {default: 0.0, min: 0, max: 0.99, doc: In the blocks}

require:
  - that: len($depths) == 2
    else: there is a depth for the shared blocks and one for the branches
    hint: as in [8, 8]

inputs:
  span: scalar
  guidance: scalar
  guidance_start: scalar
  guidance_end: scalar

nodes:
  label: {op: label_table, in: y, width: $width, std: 1 / sqrt($width)}
  time:  {op: time_mlp, in: span, width: $width, init: lecun}
  scale: {op: time_mlp, in: guidance, width: $width, init: lecun}
  start: {op: time_mlp, in: guidance_start, width: $width, init: lecun}
  end:   {op: time_mlp, in: guidance_end, width: $width, init: lecun}
  embed:
    in: z
    nodes:
      patches: {op: patchify, patch: $patch}
      narrow:  {op: linear, width: $bottleneck, when: $bottleneck > 0}
      widen:   {op: linear, width: $width}
  context:  # each goes in front, so the label's tokens come first
    std?: 1 / sqrt($width)
    nodes:
      with_time:  {op: add_prefix, in: [_, time], tokens: $span_tokens}
      with_start: {op: add_prefix, in: [_, start], tokens: $interval_tokens}
      with_end:   {op: add_prefix, in: [_, end], tokens: $interval_tokens}
      with_scale: {op: add_prefix, in: [_, scale], tokens: $guidance_tokens}
      with_label: {op: add_prefix, in: [_, label], tokens: $label_tokens}
      placed:     {op: add_positions, init: normal}
  body:   {op: pmf_block, repeat: "$depths[0]", heads: $heads, hidden: $hidden}
  u:      {op: pmf_block, in: body, repeat: "$depths[1]", heads: $heads, hidden: $hidden}
  head:   {op: linear_head, patch: $patch, channels: $channels}
  v:      {op: pmf_block, in: body, repeat: "$depths[1]", heads: $heads, hidden: $hidden, when: $v_branch}
  v_head: {op: linear_head, patch: $patch, channels: $channels}

edit:
  blocks: {dropout?: $dropout}

outputs:
  prediction: head
  instant: {from: v_head, when: $v_branch}

modules:
  pmf_block:
    doc: Attention, then an MLP, each with a learned gate that starts at zero.
    params: {heads: int, hidden: int, dropout: 0.0}
    offers: [dropout]
    nodes:
      norm1: {op: rms_norm}
      attn:  {op: attention, heads: $heads, qkv_bias: false, bias?: false, init: lecun, init_scale?: 0.32}
      gate1: {op: layer_scale, init: 0}
      res1:  {op: add, in: [x, _]}
      norm2: {op: rms_norm}
      ffn:   {op: swiglu, hidden: $hidden, bias: false, init?: lecun, init_scale?: 0.32}
      gate2: {op: layer_scale, init: 0}
      res2:  {op: add, in: [res1, _]}

train:
  process: mean_flow
  losses:
    instant: {output: instant}
  noise_scale: 1
  flip: false
  epochs: 320
  optimizer: muon
  lr: 1e-3
  warmup_steps: 0
  ema: [0.999645, 0.99929, 0.998581]  # half-lives of 2, 1 and 0.5 million images

sample:
  solver: euler
  steps: 1
  floor: 0.05
  cfg: 8.5
  cfg_interval: [0.3, 0.9]
