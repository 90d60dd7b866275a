doc: A small MiniT2I for 32-pixel images.
extends: [lib/minit2i, lib/tiny]
params:
  classes: 0
  patch: 4
  width: 96
  heads: 3
  depths: [1, 3]
  bottleneck: 48
  text_encoder: google/flan-t5-small
  text_width: 512
  text_tokens: 16
train: {noise_scale: 1, steps: 1200}
