doc: DiT (Peebles and Xie) on pixels, with no variance output. The defaults are B/2.
extends: jit

params:
  image_size: 32
  patch: 2
  bottleneck: 0
  context_tokens: 0
  norm: {op: layer_norm, affine: false}
  attention: {op: attention, qk_norm: none, rope: none}
  mlp: {op: mlp, activation: gelu_tanh}

sample: {floor: 0}  # the floor is JiT's own
