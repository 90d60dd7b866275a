doc: A small JiT for 32-pixel images.
extends: [lib/jit, lib/tiny]
params: {patch: 4, width: 96, heads: 3, depths: [4], bottleneck: 48, context_tokens: 4}
