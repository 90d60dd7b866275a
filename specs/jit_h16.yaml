doc: JiT-H/16 at 256 pixels.
extends: lib/jit
params: {width: 1280, heads: 16, depths: [32], bottleneck: 256, dropout: 0.2}
sample: {cfg: 2.2}
expect: {params: 952_514_368, macs: 181.946 G}
