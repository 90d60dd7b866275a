doc: A small U-ViT for 32-pixel images.
extends: [lib/uvit, lib/tiny]
params: {patch: 4, width: 96, heads: 3, depths: [2, 1, 2]}
