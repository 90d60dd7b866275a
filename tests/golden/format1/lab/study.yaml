base: small
set: {depths: [1]}
rows:
  x: {}
  x without CFG: {sample.cfg: 1}
  v: {train.predict: v}
