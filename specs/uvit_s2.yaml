doc: U-ViT-S/2 on 32-pixel images without labels.
extends: lib/uvit
params: {classes: 0}
expect: {params: 44_255_328}
