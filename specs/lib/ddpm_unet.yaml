doc: The convolutional U-Net of DDPM (Ho et al.). The defaults are CIFAR-10's.
extends: base

params:
  image_size: 32
  width:       {default: 128, min: 1, doc: Of the first level}
  multipliers: {default: [1, 2, 2, 2], min: 1, doc: "Each level's width, in units of `width`"}
  depths:      {default: [2, 2, 2, 2], min: 1, doc: The blocks of each level going down; going up has one more}
  levels:      {type: int, default: len($depths), doc: Follows from `depths`}
  attend_at:   {type: ints, default: [1], doc: "The levels with attention, from 0"}
  heads:       {default: 1, min: 1, doc: Of attention}
  groups:      {default: 32, min: 1, doc: Of each norm}
  dropout:     {default: 0.0, min: 0, max: 0.99, doc: In every block}
  block_op:
    default: {op: res_block, heads: $heads, groups: $groups, dropout: $dropout}
    doc: The block itself

require:
  - that: len($multipliers) == len($depths) == $levels
    else: each level needs a depth and a multiplier
    hint: give `depths` and `multipliers` the same length

nodes:
  label:  {op: label_table, in: y, width: 4 * $width}
  time:   {op: time_mlp, in: t, features: $width, width: 4 * $width, scale: 1000, init: torch}
  both:   {op: add, in: [time, label], when: $classes > 0}
  cond:   {op: silu}
  pixels: {op: patchify, in: z, patch: 1}
  embed:  {op: conv, width: $width}
  down:
    repeat: {level: $levels}
    nodes:
      stage:
        op: $block_op
        in: [_, cond]
        repeat: $depths[$level]
        width: $width * $multipliers[$level]
        attend: $level in $attend_at
      shrink: {op: conv, width: $in.width, stride: 2, when: $level < $levels - 1}
  middle: {op: $block_op, in: [_, cond], repeat: 2, width: $in.width, attend: $i == 0}
  up:
    repeat: {level: $levels}
    nodes:
      stage:
        op: $block_op
        in: [_, cond, "down[-1 - $level].stage.after[-1 - $i]"]  # each output, then the level's input
        repeat: $depths[-1 - $level] + 1
        width: $width * $multipliers[-1 - $level]
        attend: $levels - 1 - $level in $attend_at
      grow: {op: up_nearest, when: $level < $levels - 1}
  head: {op: unet_head, channels: $channels, groups: $groups}

outputs:
  prediction: head

modules:
  res_block:
    doc: Two convolutions with the condition added between them, then maybe attention.
    params: {width: int, heads: int, groups: int, attend: false, dropout: 0.0}
    inputs: [x, cond, skip?]
    nodes:
      both:  {op: concat, in: [x, skip], when: $skip.present}
      norm1: {op: group_norm, groups: $groups}
      act1:  {op: silu}
      conv1: {op: conv, width: $width}
      time:  {op: linear, in: cond, width: $width, init: torch}
      timed: {op: add, in: [conv1, time]}
      norm2: {op: group_norm, groups: $groups}
      act2:  {op: silu}
      drop:  {op: dropout, p: $dropout}
      conv2: {op: conv, width: $width}
      short: {op: linear, in: both, width: $width, init: torch, when: $both.width != $width}
      sum:   {op: add, in: [short, conv2]}
      attn:  {op: unet_attention, heads: $heads, groups: $groups, when: $attend}

  unet_attention:
    params: {heads: int, groups: int}
    nodes:
      norm: {op: group_norm, groups: $groups}
      qkv:  {op: linear, width: 3 * $x.width, init: torch}
      mix:  {op: attend, heads: $heads}
      out:  {op: linear, width: $x.width, init: torch}
      sum:  {op: add, in: [x, out]}

  up_nearest:
    nodes:
      doubled: {op: nearest}
      conv:    {op: conv, width: $x.width}

  unet_head:
    params: {channels: int, groups: int}
    nodes:
      norm:  {op: group_norm, groups: $groups}
      act:   {op: silu}
      out:   {op: conv, width: $channels}
      image: {op: unpatchify, patch: 1}
