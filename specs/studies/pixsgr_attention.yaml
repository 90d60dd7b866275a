doc: PixSGR's attention on the fine grid, with CFG.
base: pixsgr_b16
set: {train.epochs: 50, train.batch_size: 128, train.lr: 2.5e-5}
images: 1_281_167

rows:
  Shifted windows:
    fine_attention: window
    published: {fid: 11.5}
  Neighbourhoods:
    fine_attention: neighbourhood
    published: {fid: 11.2}
  Guided sparse:
    published: {params: 119.4 M, flops_without_attention: 51.44 G, fid: 10.2}
