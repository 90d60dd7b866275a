doc: A small DiT for 32-pixel images.
extends: [lib/dit, lib/tiny]
params: {patch: 4, width: 96, heads: 3, depths: [4]}
