doc: >-
  HDiT (Crowson et al., arXiv 2401.11605), an hourglass of transformers with local attention at its
  fine levels, under EDM. The defaults are the sizes for Flowers.
extends: base
imports: [heads]

params:
  patch:         {default: 4, min: 1, doc: A patch's side in pixels}
  widths:        {default: [128, 256, 512], min: 1, doc: "One for each level, from the finest"}
  depths:        {default: [2, 2, 4], min: 0, doc: "The blocks of each level, each way; the last level runs once"}
  levels:        {type: int, default: len($depths) - 1, doc: Steps down; follows from `depths`}
  head_width:    {default: 64, min: 8, doc: "Of attention, at every level"}
  global_levels: {default: 1, min: 0, doc: "How many levels, from the coarsest, attend to all tokens"}
  window:        {type: int, default: 0 if $neighbourhood else 8, min: 0, doc: The others attend in shifted windows of this side}
  neighbourhood: {default: 0, min: 0, doc: "Or in neighbourhoods of this side, such as 7"}
  cond_width:    {default: 256, min: 2, doc: Of the condition}
  cond_depth:    {default: 2, min: 0, doc: The condition's MLPs}
  dropout:       {default: 0.0, min: 0, max: 0.99, doc: In the blocks}
  dropout_level: {default: 0, min: 0, doc: "The finest level with dropout, from 0"}

require:
  - that: len($widths) == len($depths)
    else: each level needs a width and a depth
    hint: as in widths of [128, 256] for depths of [2, 4]
  - that: $levels == len($depths) - 1
    else: the number of levels follows from the depths
    hint: set `depths`, not `levels`

inputs:
  noise_level: scalar

nodes:
  time:         {op: hdit_fourier, in: noise_level, width: $cond_width}
  unaugmented:  {op: zeros, in: z, width: 9}  # whose Fourier features are not zeros
  augmentation: {op: hdit_fourier, width: $cond_width}
  label:        {op: label_table, in: y, width: $cond_width, std: 1.0}
  cond:
    in: time
    nodes:
      sum:      {op: add, in: [_, augmentation]}
      labelled: {op: add, in: [_, label], when: $classes > 0}
      norm_in:  {op: rms_norm}
      layers:
        repeat: $cond_depth
        nodes:
          x:    {op: identity}
          norm: {op: rms_norm}
          mlp:  {op: hdit_mlp}
          res:  {op: add, in: [x, _]}
      norm_out: {op: rms_norm}
  embed: {op: jit_embed, in: z, patch: $patch, bottleneck: 0, width: "$widths[0]", sincos: false, init: torch, bias?: false}
  body:
    in: embed
    nodes:
      down:
        repeat: {level: $levels}
        nodes:
          stage:
            op: hdit_block
            in: [_, cond]
            repeat: $depths[$level]
            heads: $in.width / $head_width
            window: $window if $levels - $level >= $global_levels else 0
            neighbourhood: $neighbourhood if $levels - $level >= $global_levels else 0
            shifted: $window > 0 and $levels - $level >= $global_levels and $i % 2 == 1
            dropout: $dropout if $level >= $dropout_level else 0
          shrink: {op: hdit_merge, width: "$widths[$level + 1]"}
      middle:
        op: hdit_block
        in: [_, cond]
        repeat: $depths[-1]
        heads: $in.width / $head_width
        window: $window if $global_levels == 0 else 0
        neighbourhood: $neighbourhood if $global_levels == 0 else 0
        shifted: $window > 0 and $global_levels == 0 and $i % 2 == 1
        dropout: $dropout if $levels >= $dropout_level else 0
      up:
        repeat: {level: $levels}
        nodes:
          grow: {op: hdit_split, in: [_, "down[-1 - $level].stage"]}
          stage:
            op: hdit_block
            in: [_, cond]
            repeat: $depths[-2 - $level]
            heads: $in.width / $head_width
            window: $window if $level + 1 >= $global_levels else 0
            neighbourhood: $neighbourhood if $level + 1 >= $global_levels else 0
            shifted: $window > 0 and $level + 1 >= $global_levels and ($depths[-2 - $level] + $i) % 2 == 1  # the count goes on from the way down
            dropout: $dropout if $levels - 1 - $level >= $dropout_level else 0
  head: {op: linear_head, in: body, patch: $patch, channels: $channels, bias: false}

outputs: {prediction: head}

modules:
  hdit_block:
    doc: Attention, then an MLP, each after a norm whose gain follows from the condition.
    params: {heads: int, window: 0, shifted: false, neighbourhood: 0, dropout: 0.0}
    offers: [dropout]
    inputs: [x, cond]
    nodes:
      norm1: {op: hdit_norm, in: [x, cond]}
      attn:  {op: hdit_attention, heads: $heads, window: $window, shifted: $shifted, neighbourhood: $neighbourhood}
      res1:  {op: add, in: [x, _]}
      norm2: {op: hdit_norm, in: [_, cond]}
      ffn:   {op: hdit_mlp}
      res2:  {op: add, in: [res1, _]}

  hdit_norm:
    doc: RMS, with a gain of 1 plus a linear map of the condition.
    inputs: [x, cond]
    nodes:
      gain: {op: linear, in: cond, width: $x.width, bias: false, init: zero}
      unit: {op: rms_norm, in: x, affine: false}
      out:  {op: gated_add, in: [unit, unit, gain]}

  hdit_attention:
    doc: Cosine attention. The later fields are those of `attend`.
    params: {heads: int, dropout: 0.0, qk_norm: cosine, rope: per_head, window: 0, shifted: false, neighbourhood: 0}
    offers: [heads, qk_norm, rope, window, shifted, neighbourhood]
    nodes:
      qkv:  {op: linear, width: 3 * $x.width, bias: false, init: torch}
      mix:  {op: attend}
      drop: {op: dropout, p: $dropout}
      out:  {op: linear, width: $x.width, bias: false, init: zero}

  hdit_mlp:
    doc: GEGLU, which starts as zero.
    params: {hidden: 3 * $x.width, dropout: 0.0}
    nodes:
      up:   {op: linear, width: 2 * $hidden, bias: false, init: torch}
      gate: {op: glu, activation: gelu}
      drop: {op: dropout, p: $dropout}
      down: {op: linear, width: $x.width, bias: false, init: zero}

  hdit_fourier:
    params: {width: int}
    nodes:
      code: {op: fourier, width: $width}
      out:  {op: linear, width: $width, bias: false, init: torch}

  hdit_merge:
    doc: Each 2x2 cell becomes one token.
    params: {width: int}
    nodes:
      fold: {op: unshuffle}
      out:  {op: linear, width: $width, bias: false, init: torch}

  hdit_split:
    doc: Each token becomes a 2x2 cell, which is blended with the skip by a learned share.
    inputs: [x, skip]
    nodes:
      widen:  {op: linear, width: 4 * $skip.width, bias: false, init: torch}
      spread: {op: shuffle}
      share:  {op: parameter, in: x, init: 0.5}
      blend:  {op: lerp, in: [skip, spread, share]}

train:
  process: edm
  times: cosine
  weighting: soft_min_snr
  noise_scale: 1
  lr: 5e-4
  warmup_steps: 0
  grad_clip: 1.0

sample:
  solver: dpmpp_2m
  steps: 50
  cfg: 1.0
  cfg_interval: [0, 1]
