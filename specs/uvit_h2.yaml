doc: U-ViT-H/2 on 32-pixel images.
extends: lib/uvit
params: {width: 1152, heads: 16, depths: [14, 1, 14], final_conv: false}
