doc: A small HDiT for 32-pixel images.
extends: [lib/hdit, lib/tiny]
params: {widths: [96, 192], depths: [1, 2], head_width: 32, window: 4, cond_width: 64, cond_depth: 1}
train: {times: logit_normal, weighting: karras}  # a short run needs its steps at high noise
sample: {solver: dpmpp_2m}
