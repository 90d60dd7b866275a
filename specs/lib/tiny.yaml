doc: A recipe for 32-pixel models that learn on a laptop in minutes.

train:
  data: digits
  steps: 800
  batch_size: 32
  lr: 2e-3
  schedule: cosine
  warmup_steps: 50
  grad_clip: 1.0
  noise_scale: 1.0
  ema: [0.9999]
  log_every: 10
  sample_every: 0
  checkpoint_every: 500

sample:
  cfg: 2.0
