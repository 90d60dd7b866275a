doc: JiT (Li and He, arXiv 2511.13720), a flat transformer on large patches. The defaults are B/16.
extends: base
imports: [repa]

params:
  patch:          {type: int, default: min($image_size) / 16, min: 1, doc: A patch's side in pixels}
  width:          {default: 768, min: 1, doc: Of each token}
  heads:          {default: 12, min: 1, doc: Of attention}
  depths:         {default: [12], min: 1, doc: The blocks in each stage}
  bottleneck:     {default: 128, min: 0, doc: The patch embedding's inner width; 0 is none}
  norm:           {type: module, default: rms_norm, doc: In each block and the head}
  attention:      {type: module, default: attention, doc: In each block}
  mlp:            {type: module, default: swiglu, doc: In each block}
  block_op:
    default: {op: jit_block, heads: $heads, norm: $norm, attention: $attention, mlp: $mlp}
    doc: The block itself
  dropout:        {default: 0.0, min: 0, max: 0.99, doc: In the `dropped` blocks}
  dropped:
    type: ints
    default: range(sum($depths) // 4, sum($depths) // 4 * 3) if sum($depths) > 3 else [(sum($depths) - 1) // 2]
    min: 0
    doc: The blocks with dropout, from 0; by default the middle half
  context_tokens: {default: 32, min: 0, doc: In-context class tokens; 0 is off}
  context_start:  {type: int, default: sum($depths) // 3, min: 0, doc: "Their first block, from 0"}
  repa_depth:     {default: 0, min: 0, doc: "The block that REPA reads, from 1; 0 is off"}
  repa_width:     {default: 768, min: 1, doc: The teacher's width}
  repa_projector:
    default: conv
    choices: {conv: repa_conv, linear: repa_linear, mlp: repa_mlp}
    doc: From that block to the teacher's width

require:
  - that: $dropout == 0 or (len($dropped) > 0 and max($dropped) < sum($depths))
    else: dropout acts in blocks that the model has
    hint: list some in `dropped`, counting from 0

nodes:
  label: {op: label_table, in: y, width: $width}
  time:  {op: time_mlp, in: t, width: $width}
  cond:  {op: condition, in: [time, label]}
  embed: {op: jit_embed, in: z, patch: $patch, bottleneck: $bottleneck, width: $width}
  context:
    op: add_prefix
    in: [_, label]
    tokens: $context_tokens
    before_block: $context_start
    when: $context_tokens > 0
  body: {op: $block_op, in: [embed, cond], repeat: sum($depths)}
  head: {op: jit_head, in: [body, cond], patch: $patch, channels: $channels, norm_op: $norm}
  tap:  {op: drop_prefix, in: "blocks.after[$repa_depth]"}
  repa: {op: $repa_projector, width: $repa_width}

edit:
  body.blocks: {dropout?: $dropout if $block in $dropped else 0}

outputs:
  prediction: head
  repa: {from: repa, when: $repa_depth > 0}

train:
  ema: [0.9999, 0.9996]
  losses:
    repa: {kind: repa, output: repa, weight: 0.01, grid: [$embed.rows, $embed.cols]}

sample:
  solver: heun
  steps: 50
  floor: 0.05
