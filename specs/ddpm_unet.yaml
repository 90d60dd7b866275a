doc: DDPM's U-Net on 32-pixel images without labels.
extends: lib/ddpm_unet
params: {classes: 0}
expect: {params: 35_746_307}
