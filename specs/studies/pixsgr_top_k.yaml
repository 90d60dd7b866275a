doc: PixSGR's keys in each sparse block, with CFG.
base: pixsgr_b16
set: {train.epochs: 50, train.batch_size: 128, train.lr: 2.5e-5}
images: 1_281_167

rows:
  "[128, 128]":
    top_k: [128, 128]
    published: {fid: 10.2}
  "[128, 64]":
    top_k: [128, 64]
    published: {fid: 10.1}
  "[64, 64]":
    top_k: [64, 64]
    published: {fid: 10.7}
  "[64, 32]":
    top_k: [64, 32]
    published: {params: 119.4 M, flops_without_attention: 51.44 G, fid: 10.2}
