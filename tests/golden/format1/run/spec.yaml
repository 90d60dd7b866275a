format: 1
name: pixelu_tiny
doc: A small PixelU for 32-pixel images.
params:
  image_size: {type: size, default: 8, doc: 'A side in pixels, or [height, width]'}
  channels: {type: int, default: 3, min: 1.0, doc: Of the image}
  classes: {type: int, default: 2, min: 0.0, doc: 0 is a model without labels}
  patch: {type: int, default: 2, min: 1.0, doc: A patch's side in pixels}
  width: {type: int, default: 8, min: 1.0, doc: Of each token}
  heads: {type: int, default: 2, min: 1.0, doc: Of attention}
  depths:
    type: ints
    default: [1, 1, 1]
    min: 1.0
    doc: 'The blocks in each stage: down, the middle, then up'
  bottleneck: {type: int, default: 4, min: 0.0, doc: The patch embedding's inner width; 0 is none}
  norm: {type: module, default: rms_norm, doc: In each block and the head}
  attention: {type: module, default: attention, doc: In each block}
  mlp: {type: module, default: swiglu, doc: In each block}
  block_op:
    type: module
    default: {op: jit_block, heads: $heads, norm: $norm, attention: $attention, mlp: $mlp}
    doc: The block itself
  dropout: {type: float, default: 0.0, min: 0.0, max: 0.99, doc: In the `dropped` blocks}
  dropped: {type: ints, default: 'range(sum($depths) // 4, sum($depths) // 4 * 3)', doc: 'The blocks with dropout, from 0'}
  context_tokens: {type: int, default: 2, min: 0.0, doc: In-context class tokens; 0 is off}
  context_start: {type: int, default: 'sum($depths[:$levels]) if $levels else $depths[0] // 3', min: 0.0, doc: 'Their first block, from 0'}
  repa_depth: {type: int, default: 0, min: 0.0, doc: 'The block that REPA reads, from 1; 0 is off'}
  repa_width: {type: int, default: 768, min: 1.0, doc: The teacher's width}
  repa_projector:
    default: conv
    choices: {conv: repa_conv, linear: repa_linear, mlp: repa_mlp}
    doc: From that block to the teacher's width
  levels: {type: int, default: len($depths) // 2, doc: Steps down; follows from `depths`}
  skip:
    default: concat_linear
    choices: {none: identity, add: add, add_linear: add_linear, concat_linear: concat_linear}
    doc: How a decoder block takes in an encoder block's output
  downsample:
    default: unshuffle
    choices: {none: identity, unshuffle: down_unshuffle, max_pool: down_max_pool, conv: down_conv}
    doc: How the grid is halved
require:
- {that: len($depths) % 2 == 1, else: a U needs an odd number of stages, hint: 'list the stages going down, one in the middle, and as many going up, as in [4, 4, 4]'}
- {that: $levels == len($depths) // 2, else: the number of levels follows from the stages, hint: 'set `depths`, not `levels`'}
inputs:
  z: {type: image, size: $image_size, channels: $channels}
  t: {type: time}
  y: {type: label, classes: $classes}
nodes:
  label: {op: label_table, in: y, width: $width}
  time: {op: time_mlp, in: t, width: $width}
  cond:
    op: condition
    in: [time, label]
  embed: {op: jit_embed, in: z, patch: $patch, bottleneck: $bottleneck, width: $width}
  context:
    op: add_prefix
    in: [_, label]
    when: $context_tokens > 0
    before_block: $context_start
    tokens: $context_tokens
    learned: true
  body:
    in: embed
    nodes:
      down:
        repeat: {level: $levels}
        nodes:
          stage:
            op: $block_op
            in: [_, cond]
            repeat: $depths[$level]
            dropout: $dropout if $block in $dropped else 0
          shrink: {op: $downsample}
      middle:
        op: $block_op
        in: [_, cond]
        repeat: $depths[$levels]
        dropout: $dropout if $block in $dropped else 0
      up:
        repeat: {level: $levels}
        nodes:
          grow: {op: up_shuffle, when: $downsample != 'none'}
          stage:
            op: skip_block
            in: {x: _, cond: cond, skip: 'down[-1 - $level].stage[-1 - $i]?'}
            repeat: $depths[$levels + 1 + $level]
            fusion: $skip
            block_op: $block_op
            dropout: $dropout if $block in $dropped else 0
  head:
    op: jit_head
    in: [body, cond]
    patch: $patch
    channels: $channels
    norm_op: $norm
  tap: {op: drop_prefix, in: 'blocks.after[$repa_depth]'}
  repa: {op: $repa_projector, width: $repa_width}
outputs:
  prediction: {from: head}
  repa: {from: repa, when: $repa_depth > 0}
train:
  data: packed
  skip_unreadable: false
  flip: auto
  seed: 0
  freeze: []
  steps: 5
  batch_size: 8
  accumulation: 1
  predict: x
  time_mean: -1.8
  time_std: 1.5
  noise_scale: max(1, min($image_size) / 256)
  floor: 0.05
  label_dropout: 0.1
  losses:
    flow: {kind: mse, output: prediction, weight: 1.0}
    repa:
      kind: repa
      output: repa
      weight: 0.01
      teacher: vit_base_patch14_reg4_dinov2.lvd142m
      grid: [$embed.rows, $embed.cols]
      spatial_norm: false
  lr: 0.03
  schedule: constant
  min_lr: 0.0
  warmup_steps: 2
  betas: [0.9, 0.95]
  weight_decay: 0.0
  grad_clip: 1.0
  ema: [0.9999]
  precision: fp32
  compile: auto
  activation_checkpointing: false
  parallel: ddp
  log_every: 2
  tensorboard: false
  val_every: 500
  val_images: 8
  sample_every: 0
  score_every: 0
  checkpoint_every: 500
  keep_checkpoints: 3
sample:
  solver: heun
  steps: 3
  cfg: 2.0
  cfg_interval: [0.0, 1.0]
  internal: 0.0
  internal_interval: [0.0, 1.0]
  internal_output: early
  floor: 0.05
  precision: auto
  compile: auto
score:
  reference_images: 5000
  samples: 1000
  seed: 0
  protocol: auto
  metrics: []
  dinov2: vit_small_patch14_dinov2.lvd142m
  dinov2_grid: 16
modules:
  attention:
    doc: Multi-head self-attention, by default JiT's. The later fields are those of `attend`.
    params:
      heads: {type: int}
      dropout: {type: float, default: 0.0}
      qkv_bias: {type: bool, default: true}
      init: {default: xavier}
      qk_norm: {default: rms}
      rope: {default: axial}
      rope_span: {type: float, default: 0.0}
      window: {type: int, default: 0}
      shifted: {type: bool, default: false}
      neighbourhood: {type: int, default: 0}
      top_k: {type: int, default: 0}
    inputs: [x, keys?]
    nodes:
      qkv: {op: linear, bias: $qkv_bias, init: $init, width: 3 * $x.width}
      mix:
        op: attend
        in: [qkv, keys]
        qk_norm: $qk_norm
        rope: $rope
        rope_span: $rope_span
        window: $window
        shifted: $shifted
        neighbourhood: $neighbourhood
        top_k: $top_k
        heads: $heads
      out: {op: linear, bias: true, init: $init, width: $x.width}
      drop: {op: dropout, p: $dropout}
    outputs:
      x: {from: drop}
      scores: {from: mix.scores}
      keys: {from: mix.keys}
  swiglu:
    doc: A gated MLP. The activation `gelu` makes it GEGLU.
    params:
      width: {default: $x.width}
      hidden: {default: 8 * $width // 3}
      activation: {default: silu}
      bias: {type: bool, default: true}
      dropout: {type: float, default: 0.0}
    nodes:
      up: {op: linear, bias: $bias, init: xavier, width: 2 * $hidden}
      gate: {op: glu, activation: $activation}
      drop: {op: dropout, p: $dropout}
      down: {op: linear, bias: $bias, init: xavier, width: $width}
  mlp:
    doc: Two linear layers around an activation.
    params:
      ratio: {type: float, default: 4.0}
      activation: {type: module, default: gelu}
      init: {default: xavier}
      dropout: {type: float, default: 0.0}
    nodes:
      up: {op: linear, bias: true, init: $init, width: $ratio * $x.width}
      act: {op: $activation}
      drop: {op: dropout, p: $dropout}
      down: {op: linear, bias: true, init: $init, width: $x.width}
  jit_block:
    doc: Attention, then an MLP, each modulated and gated by a condition for the image or each token.
    params:
      heads: {type: int}
      dropout: {type: float, default: 0.0}
      norm: {type: module, default: rms_norm}
      attention: {type: module, default: attention}
      mlp: {type: module, default: swiglu}
    inputs: [x, cond, keys?]
    nodes:
      mod: {op: linear, in: cond, bias: true, init: zero, width: 6 * $x.width}
      m:
        op: split
        into: [shift1, scale1, gate1, shift2, scale2, gate2]
      norm1: {op: $norm, in: x}
      mod1:
        op: modulate
        in: [_, m.shift1, m.scale1]
      attn:
        op: $attention
        in: [_, keys]
        heads: $heads
        dropout: $dropout
      res1:
        op: gated_add
        in: [x, _, m.gate1]
      norm2: {op: $norm}
      mod2:
        op: modulate
        in: [_, m.shift2, m.scale2]
      ffn: {op: $mlp, dropout: $dropout}
      res2:
        op: gated_add
        in: [res1, _, m.gate2]
    outputs:
      x: {from: res2}
      scores: {from: attn.scores?}
      keys: {from: attn.keys?}
  jit_embed:
    doc: Patches to tokens, through a narrow linear bottleneck unless that is 0.
    params:
      patch: {type: int}
      bottleneck: {type: int}
      width: {type: int}
      sincos: {type: bool, default: true}
      init: {default: xavier}
    inputs: [z]
    nodes:
      patches: {op: patchify, patch: $patch}
      narrow: {op: linear, when: $bottleneck > 0, bias: false, init: $init, width: $bottleneck}
      widen: {op: linear, bias: true, init: $init, width: $width}
      placed: {op: add_sincos, when: $sincos}
  jit_head:
    doc: From tokens back to an image. It starts as zero.
    params:
      patch: {type: int}
      channels: {type: int}
      norm_op: {type: module, default: rms_norm}
    inputs: [x, cond]
    nodes:
      mod: {op: linear, in: cond, bias: true, init: zero, width: 2 * $x.width}
      m:
        op: split
        into: [shift, scale]
      grid: {op: drop_prefix, in: x}
      norm: {op: $norm_op}
      moved:
        op: modulate
        in: [_, m.shift, m.scale]
      out: {op: linear, bias: true, init: zero, width: $patch ** 2 * $channels}
      image: {op: unpatchify, patch: $patch}
  time_mlp:
    doc: A sinusoid of the time through two linear layers.
    params:
      width: {type: int}
      features: {type: int, default: 256}
      scale: {type: float, default: 1.0}
      period: {type: float, default: 10000.0}
      init: {default: normal}
    inputs: [t]
    nodes:
      code: {op: sinusoid, width: $features, scale: $scale, period: $period}
      fc1: {op: linear, bias: true, init: $init, width: $width}
      act: {op: silu}
      fc2: {op: linear, bias: true, init: $init, width: $width}
  condition:
    doc: What blocks are modulated by.
    inputs: [time, label?]
    nodes:
      sum:
        op: add
        in: [time, label]
        when: $label.present
      act: {op: silu}
  repa_conv:
    params:
      width: {type: int}
    nodes:
      out: {op: conv, kernel: 3, stride: 1, groups: 1, bias: true, init: torch, width: $width}
  repa_linear:
    params:
      width: {type: int}
    nodes:
      out: {op: linear, bias: true, init: xavier, width: $width}
  repa_mlp:
    params:
      width: {type: int}
    nodes:
      fc1: {op: linear, bias: true, init: xavier, width: 2048}
      act1: {op: silu}
      fc2: {op: linear, bias: true, init: xavier, width: 2048}
      act2: {op: silu}
      out: {op: linear, bias: true, init: xavier, width: $width}
  skip_block:
    doc: A block that first fuses a skip, if it gets one. The skip is zero at prefix tokens.
    params:
      fusion: {type: module}
      block_op: {type: module}
      dropout: {type: float, default: 0.0}
    inputs: [x, cond, skip?]
    nodes:
      padded: {op: zero_prefix, in: skip, when: $skip.present, prefix: $x.prefix}
      fuse:
        op: $fusion
        in: [x, padded]
        when: $skip.present
      block:
        op: $block_op
        in: [_, cond]
        dropout: $dropout
  add_linear:
    inputs: [x, skip]
    nodes:
      sum:
        op: add
        in: [x, skip]
      out: {op: linear, bias: true, init: xavier, width: $x.width}
  concat_linear:
    params:
      init: {default: xavier}
    inputs: [x, skip]
    nodes:
      both:
        op: concat
        in: [x, skip]
      out: {op: linear, bias: true, init: $init, width: $x.width}
  down_unshuffle:
    params:
      width: {default: $x.width}
    nodes:
      grid: {op: drop_prefix}
      conv: {op: conv, kernel: 3, stride: 1, groups: 1, bias: false, init: torch, width: $width / 4}
      fold: {op: unshuffle, factor: 2}
      whole:
        op: copy_prefix
        in: [_, x]
  down_max_pool:
    nodes:
      grid: {op: drop_prefix}
      pool: {op: max_pool, factor: 2}
      whole:
        op: copy_prefix
        in: [_, x]
  down_conv:
    nodes:
      grid: {op: drop_prefix}
      conv: {op: conv, kernel: 3, stride: 2, groups: 1, bias: false, init: torch, width: $x.width}
      whole:
        op: copy_prefix
        in: [_, x]
  up_shuffle:
    params:
      width: {default: $x.width}
    nodes:
      grid: {op: drop_prefix}
      conv: {op: conv, kernel: 3, stride: 1, groups: 1, bias: false, init: torch, width: 4 * $width}
      spread: {op: shuffle, factor: 2}
      whole:
        op: copy_prefix
        in: [_, x]
