doc: DiT-XL/2 on 32-pixel images.
extends: lib/dit
params: {width: 1152, heads: 16, depths: [28]}
