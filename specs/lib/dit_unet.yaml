doc: A U of JiT's blocks whose width and heads double at each level, with one skip for each.
extends: pixelu

params:
  width: {default: 512, doc: Of the outer level and the condition}
  heads: {default: 8, doc: At the outer level}
  depths: [5, 4, 4, 4, 5]
  context_tokens: 0
  repa_depth: 0
  block_op: {op: jit_block, norm: $norm, attention: $attention, mlp: $mlp}

nodes:
  body:
    in: embed
    nodes:
      down:
        repeat: {level: $levels}
        nodes:
          stage:  {op: $block_op, in: [_, cond], repeat: "$depths[$level]"}
          shrink: {op: down_unshuffle, width: 2 * $in.width}
      middle: {op: $block_op, in: [_, cond], repeat: "$depths[$levels]"}
      up:
        repeat: {level: $levels}
        nodes:
          grow:  {op: up_shuffle, width: $in.width / 2}
          fuse:  {op: $skip, in: [_, "down[-1 - $level].stage"]}
          stage: {op: $block_op, in: [_, cond], repeat: "$depths[$levels + 1 + $level]"}

edit:
  body.blocks: {heads?: $heads * $in.width / $width}

sample: {floor: 0}  # the floor is JiT's own
