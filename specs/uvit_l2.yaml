doc: U-ViT-L/2 on 32-pixel images.
extends: lib/uvit
params: {width: 1024, heads: 16, depths: [10, 1, 10]}
