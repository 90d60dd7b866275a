doc: Makes any family a one-step model. The span and the guidance scale join the time's embedding.
imports: [conditions]

inputs: {span: scalar, guidance: scalar}

edit:
  - time: {after: {op: add_scalar, in: [_, span]}, as: span}
  - time: {after: {op: add_scalar, in: [_, guidance]}, as: guidance}

train:
  process: mean_flow
  # Wide enough for spans from the noise to the image. Larger scales make the path too stiff.
  time_mean: -0.4
  time_std: 1.6
  max_guidance: 3
sample: {solver: euler, steps: 1, cfg: 2.0, cfg_interval: [0, 1]}
