doc: The trunk that DDT, DeCo, PixelDiT and PixNerd share. Extend it after one of their decoders.
extends: decoupled

params:
  width: 1152
  heads: 16
  bottleneck: 0
  context_tokens: 0
  attention: {op: attention, qkv_bias: false, rope_span: 16}
  mlp: {op: swiglu, bias: false}

edit:
  time:  {period: 10}
  embed: {sincos: false}

sample: {floor: 0}  # the floor is JiT's own
