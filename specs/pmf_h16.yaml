doc: pMF-H/16 at 256 pixels.
extends: lib/pmf
params: {width: 1280, heads: 16, depths: [40, 8]}
train: {noise_scale: 2, time_mean: 0, uniform_share: 0.1, ema: [0.99929, 0.999645, 0.998581]}
sample: {cfg: 7, cfg_interval: [0.4, 0.8]}
expect: {params: 1_113_904_640}
