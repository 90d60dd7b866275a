doc: PixSGR's components, each on top of the one before, as FID-10K without CFG.
base: pixsgr_b16
set: {train.epochs: 50, train.batch_size: 128, train.lr: 2.5e-5, sample.cfg: 1, sample.internal: 0, score.samples: 10000}
images: 1_281_167

rows:
  JiT-B:
    depths: [0, 12, 0]
    head_type: linear
    early_prediction: false
    published: {fid: 78.9}
  Bottleneck:
    depths: [2, 10, 0]
    head_type: linear
    early_prediction: false
    published: {params: 114.9 M, flops_without_attention: 41.97 G, fid: 77.9}
  Early prediction:
    depths: [2, 10, 0]
    head_type: linear
    published: {params: 116.6 M, flops_without_attention: 42.28 G, fid: 74.7}
  Sparse stage:
    head_type: linear
    published: {params: 119.5 M, flops_without_attention: 47.78 G, fid: 70.3}
  Convolutional head:
    published: {params: 119.4 M, flops_without_attention: 51.44 G, fid: 68.4}
  Internal guidance:
    sample.internal: 0.04
    published: {params: 119.4 M, flops_without_attention: 51.44 G, fid: 63.6}
