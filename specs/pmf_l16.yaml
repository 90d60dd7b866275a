doc: pMF-L/16 at 256 pixels.
extends: lib/pmf
params: {width: 1024, heads: 16, depths: [24, 8]}
train: {guidance_power: 2, ema: [0.99929, 0.999645, 0.998581]}
sample: {cfg: 7, cfg_interval: [0.3, 0.8]}
expect: {params: 511_789_696}
