doc: A small PixNerd for 32-pixel images.
extends: [lib/pixnerd_decoder, lib/ddt_trunk, lib/tiny]
params: {patch: 4, width: 96, heads: 3, depths: [3, 1], pixel_width: 16}
