doc: JiT-L/16 at 256 pixels.
extends: lib/jit
params: {width: 1024, heads: 16, depths: [24], bottleneck: 128}
sample: {cfg: 2.4}
expect: {params: 458_877_664, macs: 87.944 G}
