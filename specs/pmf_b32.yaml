doc: pMF-B/32 at 512 pixels.
extends: pmf_b16
params: {image_size: 512}
train: {noise_scale: 2}
sample: {cfg: 6.5}
expect: {params: 179_312_768}
