doc: PixelU's Table 6, where the blocks go.
base: pixelu_b16
set: {context_tokens: 0, repa_depth: 0, train.epochs: 160, sample.cfg: 1}
images: 1_281_167

rows:
  "[5, 2, 5]":
    depths: [5, 2, 5]
    published: {macs_without_attention: 22.48 G, fid: 35.47, is: 41.56}
  "[4, 4, 4]":
    depths: [4, 4, 4]
    published: {macs_without_attention: 19.46 G, fid: 34.92, is: 43.51}
  "[3, 6, 3]":
    depths: [3, 6, 3]
    published: {macs_without_attention: 16.44 G, fid: 38.08, is: 40.25}
