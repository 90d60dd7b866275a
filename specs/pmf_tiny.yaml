doc: A small pMF for 32-pixel images.
extends: [lib/pmf, lib/tiny]
params:
  patch: 4
  width: 96
  heads: 3
  depths: [2, 1]
  bottleneck: 48
  label_tokens: 4
  guidance_tokens: 1
  interval_tokens: 1
  span_tokens: 2
train: {lr: 8e-3, time_mean: -1.2, max_guidance: 3}
sample: {solver: euler, steps: 1}
