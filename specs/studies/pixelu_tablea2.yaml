doc: PixelU's Table A2, how a skip is fused.
base: pixelu_b16
set: {train.epochs: 160, sample.cfg: 1}
images: 1_281_167

rows:
  Add:
    skip: add
    published: {fid: 30.11, is: 52.68}
  Concatenate, linear:
    published: {macs_without_attention: 21.76 G, fid: 26.86, is: 58.46}
  Add, linear:
    skip: add_linear
    published: {fid: 28.95, is: 53.61}
