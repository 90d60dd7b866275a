doc: JiT-B/16 at 256 pixels.
extends: lib/jit
params: {width: 768, heads: 12, depths: [12], bottleneck: 128}
expect: {params: 131_123_712, macs: 25.223 G}
