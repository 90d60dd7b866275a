doc: A small PixSGR for 32-pixel images. It leaves out LPIPS, and so needs no download.
extends: [lib/pixsgr, lib/tiny]
params:
  patch: 4
  width: 96
  heads: 2
  narrow: 32
  depths: [1, 3, 2]
  top_k: [16, 8]
  window: {default: 4}
  neighbourhood: {default: 3}
  bottleneck: 48
  context_tokens: 4
  context_start: 1
train:
  losses: {lpips: {weight: 0}}
