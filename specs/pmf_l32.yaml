doc: pMF-L/32 at 512 pixels.
extends: lib/pmf
params: {image_size: 512, width: 1024, heads: 16, depths: [24, 8]}
train: {noise_scale: 4, time_mean: 0}
sample: {cfg: 7.5, cfg_interval: [0.4, 0.8]}
expect: {params: 516_807_808}
