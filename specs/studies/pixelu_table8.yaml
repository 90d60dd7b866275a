doc: PixelU's Table 8, general improvements, each on top of the one before.
base: pixelu_b16
set: {train.epochs: 160}
images: 1_281_167

rows:
  B, vanilla:
    context_tokens: 0
    repa_depth: 0
    sample.cfg: 1
    published: {macs_without_attention: 19.46 G, fid: 34.92, is: 43.51}
  B, in-context tokens:
    repa_depth: 0
    sample.cfg: 1
    published: {macs_without_attention: 21.42 G, fid: 30.88, is: 51.84}
  B, REPA:
    sample.cfg: 1
    published: {macs_without_attention: 21.76 G, fid: 26.86, is: 58.46}
  B, CFG:
    published: {macs_without_attention: 21.76 G, fid: 4.39, is: 230.41}
  B, 600 epochs:
    train.epochs: 600
    published: {macs_without_attention: 21.76 G, fid: 3.4, is: 276.01}
  H, vanilla:
    base: pixelu_h16
    context_tokens: 0
    repa_depth: 0
    sample.cfg: 1
    published: {macs_without_attention: 117.86 G, fid: 12.41, is: 95.37}
  H, in-context tokens:
    base: pixelu_h16
    repa_depth: 0
    sample.cfg: 1
    published: {macs_without_attention: 136.32 G, fid: 8.93, is: 124.06}
  H, REPA:
    base: pixelu_h16
    sample.cfg: 1
    published: {macs_without_attention: 136.88 G, fid: 6.95, is: 142.78}
  H, CFG:
    base: pixelu_h16
    published: {macs_without_attention: 136.88 G, fid: 2.42, is: 290.26}
  H, 600 epochs:
    base: pixelu_h16
    train.epochs: 600
    published: {macs_without_attention: 136.88 G, fid: 1.63, is: 305.88}
