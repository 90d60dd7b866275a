doc: JiT-G/16 at 256 pixels. Its in-context start is inferred from the published cost.
extends: lib/jit
params: {width: 1664, heads: 16, depths: [40], bottleneck: 256, context_start: 10}
sample: {cfg: 2.2}
expect: {params: 2_007_130_000, macs: 383.743 G}
