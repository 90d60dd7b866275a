extends: small
params: {attention: mixer, depths: [1]}
modules:
  mixer:
    params: {heads: int, dropout: 0.0}
    nodes:
      mix: {op: token_mix, rank: 4}
train: {schedule: constant, losses: {flow: {kind: power, exponent: 2}}}
sample: {solver: midpoint}
