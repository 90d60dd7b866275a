doc: PixelU's Table 5, skips and down-sampling.
base: pixelu_b16
set: {context_tokens: 0, repa_depth: 0, train.epochs: 160, sample.cfg: 1}
images: 1_281_167

rows:
  Neither:
    skip: none
    downsample: none
    published: {macs_without_attention: 21.99 G, params: 131.1 M, fid: 43.65, is: 34.08}
  Down-sampling:
    skip: none
    published: {macs_without_attention: 18.25 G, params: 153.6 M, fid: 48.87, is: 30.29}
  Skips:
    downsample: none
    published: {macs_without_attention: 23.20 G, params: 135.8 M, fid: 38.53, is: 38.57}
  Both:
    published: {macs_without_attention: 19.46 G, params: 158.3 M, fid: 34.92, is: 43.51}
