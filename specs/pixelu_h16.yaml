doc: PixelU-H/16 at 256 pixels.
extends: lib/pixelu
params: {width: 1280, heads: 16, depths: [8, 20, 8], bottleneck: 256, dropout: 0.1}
sample: {cfg: 2.2}
expect: {params: 1_168_310_120, macs_without_attention: 136_884_092_928, macs: 140.397 G}
