doc: PixelU's Table 5, skips and down-sampling, scaled down to Fashion-MNIST at 32 pixels.
base: pixelu_tiny
seeds: [0, 1]
set:
  train: {data: fashion-mnist, steps: 1500, val_every: 250, val_images: 512}
  sample: {cfg: 1, solver: heun, steps: 10}
  score: {metrics: fd_dinov2, dinov2_grid: 4, protocol: jit}

rows:
  Neither:       {skip: none, downsample: none, published: {fid: 43.65}}
  Down-sampling: {skip: none, published: {fid: 48.87}}
  Skips:         {downsample: none, published: {fid: 38.53}}
  Both:          {published: {fid: 34.92}}
