doc: The rate, the width and the noise levels of a small JiT on Fashion-MNIST, by successive halving.
base: jit_tiny
halving: {by: val_loss}
set:
  depths: [4]
  patch: 8
  bottleneck: 0
  heads: 2
  train: {data: fashion-mnist, steps: 900, schedule: cooldown, warmup_steps: 20, val_images: 512}
  sample: {cfg: 1, steps: 10}
  score: {metrics: fd_dinov2, dinov2_grid: 4, protocol: jit, samples: 500, reference_images: 2000}

grid:
  width: [32, 48, 64]
  train.lr: [1e-3, 4e-3, 1.6e-2]
  train.time_mean: [-3, -1, 1]
