doc: PixSGR-H/16 at 256 pixels.
extends: lib/pixsgr
params: {width: 1280, heads: 16, depths: [4, 28, 2], bottleneck: 256, context_start: 10, dropout: 0.2}
expect: {params: 868_202_689, macs_without_attention: {value: 171.35e9, within: 0.025e9}}
