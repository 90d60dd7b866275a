doc: JiT with token mixing in place of attention.
extends: jit_tiny
params: {attention: mixer}

modules:
  mixer:
    params: {heads: int, dropout: 0.0}  # a block passes these to its attention
    nodes:
      mix: {op: token_mix, rank: 16}

train:
  losses:
    flow: {kind: power, exponent: 2}
sample: {solver: midpoint}
