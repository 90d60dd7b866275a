doc: PixelU, JiT's blocks in a U at one width. The defaults are B/16.
extends: jit
imports: [stages]

params:
  depths: {default: [4, 4, 4], doc: "The blocks in each stage: down, the middle, then up"}
  levels: {type: int, default: len($depths) // 2, doc: Steps down; follows from `depths`}
  context_start: sum($depths[:$levels]) if $levels else $depths[0] // 3
  repa_depth: sum($depths) // 2
  skip:
    default: concat_linear
    choices: {none: identity, add: add, add_linear: add_linear, concat_linear: concat_linear}
    doc: How a decoder block takes in an encoder block's output
  downsample:
    default: unshuffle
    choices: {none: identity, unshuffle: down_unshuffle, max_pool: down_max_pool, conv: down_conv}
    doc: How the grid is halved

require:
  - that: len($depths) % 2 == 1
    else: a U needs an odd number of stages
    hint: list the stages going down, one in the middle, and as many going up, as in [4, 4, 4]
  - that: $levels == len($depths) // 2
    else: the number of levels follows from the stages
    hint: set `depths`, not `levels`

nodes:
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
            in:
              x: _
              cond: cond
              skip: down[-1 - $level].stage[-1 - $i]?  # last in, first out; ? is absent past the end
            repeat: $depths[$levels + 1 + $level]
            fusion: $skip
            block_op: $block_op
            dropout: $dropout if $block in $dropped else 0

train:
  ema: [0.9999]
