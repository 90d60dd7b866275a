doc: pMF-H/32 at 512 pixels.
extends: pmf_h16
params: {image_size: 512}
train: {noise_scale: 4, ema: [0.998581, 0.99929, 0.999645]}
sample: {cfg: 5.5, cfg_interval: [0.4, 0.9]}
expect: {params: 1_120_397_312}
