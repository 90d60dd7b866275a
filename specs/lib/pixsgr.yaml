doc: >-
  PixSGR (You et al., arXiv 2609.00798): narrow blocks, wide blocks, then narrow blocks on a doubled
  grid, where each token attends to the keys that the last wide block chose. The defaults are B/16.
extends: jit

params:
  depths:           {default: [2, 10, 2], min: 0, doc: "The narrow, the wide and the fine blocks"}
  narrow:           {type: int, default: $width / 4, min: 1, doc: The narrow and fine blocks' width}
  context_start:    4
  early_prediction: {default: true, doc: A second head before the wide blocks}
  fine_attention:   {default: sparse, choices: [sparse, window, neighbourhood, dense], doc: On the doubled grid}
  top_k:            {default: [64, 32], min: 1, doc: The keys of each sparse block}
  all_share:        {default: 0.75, min: 0, max: 1, doc: "Of the first keys, those that come as all four children"}
  window:           {default: 8, min: 1, doc: "A side, shifted in every second block"}
  neighbourhood:    {default: 7, min: 1, doc: A side}
  head_type:        {default: conv, choices: {conv: conv_head, linear: jit_head}, doc: From tokens to pixels}
  block_op:         {op: jit_block, heads: $heads, norm: $norm, mlp: $mlp}  # attention goes by stage

require:
  - that: len($depths) == 3 and $depths[1] > 0
    else: PixSGR has three stages, and at least one wide block
    hint: as in [2, 10, 2]; the first or the last may be 0
  - that: $fine_attention != 'sparse' or $depths[-1] in [0, len($top_k)]
    else: each sparse block needs its number of keys
    hint: give `top_k` one entry for each, as in [64, 32]

nodes:
  body:
    in: embed
    nodes:
      thin:   {op: $block_op, in: [_, cond], repeat: "$depths[0]", attention: $attention}
      expand: {op: swiglu, width: $width, when: "$depths[0] > 0"}
      wide:   {op: $block_op, in: [_, cond], repeat: "$depths[1]", attention: $attention}
      grid:   drop_prefix
      refine: {op: refine, in: [_, z], width: $narrow, patch: $patch / 2, when: "$depths[2] > 0"}
      keys:
        op: child_keys
        in: wide.scores
        all: $top_k[0] * $all_share / 4
        one: $top_k[0] * (1 - $all_share)
        when: $fine_attention == 'sparse' and $depths[2] > 0
      sparse:
        op: $block_op
        in: [refine, cond, keys]  # each block hands its keys on, best first
        repeat: $depths[2]
        attention: {op: $attention, top_k: "$top_k[$i]"}
        when: $fine_attention == 'sparse'
      local:
        op: $block_op
        in: [_, cond]
        repeat: $depths[2]
        attention:
          op: $attention
          window: $window if $fine_attention == 'window' else 0
          shifted: $fine_attention == 'window' and $i % 2 == 1
          neighbourhood: $neighbourhood if $fine_attention == 'neighbourhood' else 0
        when: $fine_attention != 'sparse'
  head: {op: $head_type, in: [body, cond], patch: $z.height / $body.rows, channels: $channels, norm_op: $norm}
  early: {op: jit_head, in: [body.expand, cond], patch: $patch, channels: $channels, norm_op: $norm}

edit:
  embed: {width: "$narrow if $depths[0] else $width"}

outputs:
  early: {from: early, when: $early_prediction}

modules:
  refine:
    doc: Double the grid, and join each token with its own patch of the noisy image.
    params: {width: int, patch: int}
    inputs: [x, z]
    nodes:
      doubled: {op: nearest}
      patches: {op: patchify, in: z, patch: $patch}
      detail:  {op: linear, width: $width}
      both:    {op: concat, in: [doubled, detail]}
      out:     {op: conv, width: $width}

  conv_head:
    doc: Double the grid and halve the width until tokens are pixels. It has no condition or norm.
    params: {patch: int, channels: int, norm_op: module}
    inputs: [x, cond?]
    require:
      - {that: 2 ** round(log2($patch)) == $patch, else: this head needs a patch that is a power of 2}
    nodes:
      grow:
        repeat: log2($patch)
        nodes:
          doubled: {op: nearest}
          conv:    {op: conv, width: $in.width / 2}
          act:     {op: silu}
      out:   {op: conv, width: $channels, init: zero}
      image: {op: unpatchify, patch: 1}

train:
  floor: 0.03
  ema: [0.9999]
  losses:
    flow:  {kind: pseudo_huber}
    early: {kind: pseudo_huber, output: early, weight: 0.5}
    lpips: {kind: lpips, weight: 0.1}
    repa:  {weight: 0.05}

sample:
  floor: 0.03
  cfg: 3.0
  cfg_interval: [0.2, 0.98]
  internal: 0.04 if $early_prediction else 0
  internal_interval: [0.2, 0.7]
