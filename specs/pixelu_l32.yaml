doc: PixelU-L/32 at 512 pixels.
extends: pixelu_l16
params: {image_size: 512}
expect: {params: 525_506_272, macs_without_attention: 73_812_672_512, macs: 76.396 G}
