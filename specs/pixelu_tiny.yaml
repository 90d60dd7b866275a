doc: A small PixelU for 32-pixel images.
extends: [lib/pixelu, lib/tiny]
params: {patch: 4, width: 96, heads: 3, depths: [2, 2, 2], bottleneck: 48, context_tokens: 0, repa_depth: 0}
