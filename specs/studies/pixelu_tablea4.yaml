doc: PixelU's Table A4, REPA. Its rows at depth 5 repeat the result of depth 6, and are read as 6.
base: pixelu_b16
set: {train.epochs: 160, sample.cfg: 1}
images: 1_281_167

rows:
  No REPA:
    repa_depth: 0
    published: {macs_without_attention: 21.42 G, fid: 30.88, is: 51.84}
  Depth 4:
    repa_depth: 4
    published: {fid: 27.91, is: 57.11}
  Depth 6:
    published: {macs_without_attention: 21.76 G, fid: 26.86, is: 58.46}
  Depth 8:
    repa_depth: 8
    published: {fid: 26.91, is: 59.62}
  Depth 10:
    repa_depth: 10
    published: {fid: 27.05, is: 58.32}
  Weight 0.005:
    train.losses.repa.weight: 0.005
    published: {fid: 27.61, is: 57.62}
  Weight 0.05:
    train.losses.repa.weight: 0.05
    published: {fid: 26.94, is: 59.51}
  Weight 0.1:
    train.losses.repa.weight: 0.1
    published: {fid: 28.04, is: 59.09}
  MLP projector:
    repa_projector: mlp
    published: {fid: 27.67, is: 55.76}
  Linear projector:
    repa_projector: linear
    published: {fid: 28.24, is: 56.07}
