doc: A small DeCo for 32-pixel images.
extends: [lib/deco_decoder, lib/ddt_trunk, lib/tiny]
params: {patch: 4, width: 96, heads: 3, depths: [3, 1], pixel_width: 16}
