doc: DDT's decoder (Wang et al.), the trunk's kind of block modulated token by token.
extends: decoupled

nodes:
  head:
    in: z
    nodes:
      tokens: {op: jit_embed, patch: $patch, bottleneck: 0, width: $width, sincos: false}
      stage: {op: $block_op, in: [_, body.s], repeat: "$depths[1]"}
      image:
        op: jit_head
        in: [_, body.s]
        patch: $patch
        channels: $channels
        norm_op: {op: layer_norm, affine: false}

edit:
  head.blocks: {dropout?: $dropout if $block in $dropped else 0}
