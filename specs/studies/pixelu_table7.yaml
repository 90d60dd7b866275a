doc: PixelU's Table 7, how often to go down. Its flat row is Table 5's model with skips alone.
base: pixelu_b16
set: {context_tokens: 0, repa_depth: 0, train.epochs: 160, sample.cfg: 1}
images: 1_281_167

rows:
  Never:
    downsample: none
    published: {macs_without_attention: 23.20 G, fid: 38.53, is: 38.57}
  Once:
    published: {macs_without_attention: 19.46 G, fid: 34.92, is: 43.51}
  Twice:
    depths: [2, 2, 4, 2, 2]
    published: {fid: 42.70, is: 36.40}
