doc: A small DDPM U-Net for 32-pixel images.
extends: [lib/ddpm_unet, lib/tiny]
params: {width: 16, multipliers: [1, 2, 4], depths: [1, 1, 1], attend_at: [2], groups: 4}
