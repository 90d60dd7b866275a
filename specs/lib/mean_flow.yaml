doc: Makes any family a one-step model. The span and the guidance scale join the time's embedding.
imports: [conditions]

inputs: {span: scalar, guidance: scalar}

edit:
  - time: {after: {op: add_scalar, in: [_, span]}}
  - time: {after: {op: add_scalar, in: [_, guidance]}}

train: {process: mean_flow}
sample: {solver: euler, steps: 1, cfg_interval: [0, 1]}
