doc: A small DiT-UNet for 32-pixel images.
extends: [lib/dit_unet, lib/tiny]
params: {patch: 4, width: 64, heads: 2, depths: [1, 1, 1, 1, 1], bottleneck: 48}
