doc: PixSGR's mapping from coarse tokens to fine keys, with CFG.
base: pixsgr_b16
set: {train.epochs: 50, train.batch_size: 128, train.lr: 2.5e-5}
images: 1_281_167

rows:
  All:
    all_share: 1
    published: {fid: 10.7}
  One:
    all_share: 0
    published: {fid: 10.6}
  50% all:
    all_share: 0.5
    published: {fid: 10.4}
  75% all:
    published: {params: 119.4 M, flops_without_attention: 51.44 G, fid: 10.2}
