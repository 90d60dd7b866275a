doc: PixelU-L/16 at 256 pixels.
extends: lib/pixelu
params: {width: 1024, heads: 16, depths: [8, 8, 8], bottleneck: 128}
sample: {cfg: 2.4}
expect: {params: 522_849_760, macs_without_attention: 73_133_195_264, macs: 75.717 G}
