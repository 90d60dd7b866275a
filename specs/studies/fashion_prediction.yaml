doc: x- against v-prediction on Fashion-MNIST, with patches of 192 values and a width of 96.
base: jit_tiny
seeds: [0, 1]
set:
  train: {data: fashion-mnist, steps: 1500, val_every: 250, val_images: 512}
  sample: {cfg: 1, solver: heun, steps: 10}
  score: {metrics: fd_dinov2, dinov2_grid: 4, protocol: jit}
  patch: 8
  bottleneck: 0

grid:
  train.predict: [x, v]
