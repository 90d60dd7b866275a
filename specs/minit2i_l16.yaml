doc: MiniT2I-L/16 at 512 pixels.
extends: lib/minit2i
params: {width: 1248, heads: 24, depths: [2, 23], ratio: 2.7}
train: {lr: 2e-4, ema: [0.9999]}
sample: {cfg: 6}
expect: {params: 908_609_256}
