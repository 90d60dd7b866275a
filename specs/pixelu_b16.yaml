doc: PixelU-B/16 at 256 pixels.
extends: lib/pixelu
params: {width: 768, heads: 12, depths: [4, 4, 4], bottleneck: 128}
expect: {params: 163_715_328, macs_without_attention: 21_762_539_520, macs: 22.731 G}
