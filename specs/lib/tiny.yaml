doc: A recipe for 32-pixel models that learn on a laptop in minutes.

params: {image_size: 32, classes: 10}

train:
  data: digits
  steps: 800
  batch_size: 32
  lr: 3e-3
  schedule: cosine
  warmup_steps: 50
  grad_clip: 1.0
  # Small images are settled at high noise, so a short run spends most of its steps there.
  time_mean: -1.8
  time_std: 1.5
  ema: [0.9999]
  log_every: 10
  val_every: 500
  val_images: 256
  sample_every: 0
  checkpoint_every: 500

sample:
  solver: adams
  steps: 30
  floor: 0
  cfg: 2.0
  cfg_interval: [0, 1]

score:
  samples: 1000
  reference_images: 5000
