doc: PixelU, JiT's blocks in a U. The defaults are B/16.
extends: jit
imports: [stages]

params:
  depths: {default: [4, 4, 4], doc: "The blocks in each stage: down, the middle, then up"}
  levels: {type: int, default: len($depths) // 2, doc: Steps down; follows from `depths`}
  widths: {type: ints, default: [], min: 1, doc: "One for each level, from the finest; by default all are `width`"}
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
  - that: len($widths) in [0, $levels + 1]
    else: each level needs a width, and so does the middle
    hint: as in [512, 768] for depths of [4, 4, 4]

nodes:
  context_label: {op: linear, in: label, width: "$widths[-1]", when: "len($widths) and $widths[-1] != $in.width"}
  context: {op: add_prefix, in: [_, context_label], tokens: $context_tokens, before_block: $context_start, when: $context_tokens > 0}
  body:
    in: embed
    nodes:
      down:
        repeat: {level: $levels}
        nodes:
          resize: {op: linear, width: "$widths[$level]", when: "len($widths) and $widths[$level] != $in.width"}
          stage:  {op: $block_op, in: [_, cond], repeat: "$depths[$level]"}
          shrink: {op: $downsample}
      resize: {op: linear, width: "$widths[-1]", when: "len($widths) and $widths[-1] != $in.width"}
      middle: {op: $block_op, in: [_, cond], repeat: "$depths[$levels]"}
      up:
        repeat: {level: $levels}
        nodes:
          resize: {op: linear, width: "$widths[-2 - $level]", when: "len($widths) and $widths[-2 - $level] != $in.width"}
          grow:   {op: up_shuffle, when: $downsample != 'none'}
          stage:
            op: skip_block
            in: [_, cond, "down[-1 - $level].stage[-1 - $i]?"]  # last in, first out; ? is absent past the end
            repeat: $depths[$levels + 1 + $level]
            fusion: $skip
            block_op: $block_op

train:
  ema: [0.9999]
