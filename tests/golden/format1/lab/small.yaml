extends: pixelu_tiny
params: {image_size: 8, patch: 2, width: 8, heads: 1, depths: [1, 1, 1], bottleneck: 4}
train: {data: photos, steps: 4, batch_size: 4, warmup_steps: 1, log_every: 1, val_images: 4, precision: fp32}
sample: {steps: 3, precision: fp32}
score: {metrics: fd_dinov2, samples: 10, dinov2_grid: 1}
