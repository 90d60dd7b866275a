doc: PixelU's Table 1, decoders under x- and v-prediction. The paper does not give the decoders' layouts.
base: pixelu_b16
set: {context_tokens: 0, repa_depth: 0, train.ema: 0.9999, train.epochs: 160, sample.cfg: 1}
images: 1_281_167

rows:
  JiT-B/16, x:
    base: jit_b16
    published: {macs_without_attention: 21.99 G, fid: 43.65}
  JiT-B/16, v:
    base: jit_b16
    train.predict: v
    published: {macs_without_attention: 21.99 G, fid: 190.11}
  DDT decoder, x:
    base: jit_ddt_b16
    published: {macs_without_attention: 25.35 G, fid: 43.48}
  DDT decoder, v:
    base: jit_ddt_b16
    train.predict: v
    published: {macs_without_attention: 25.35 G, fid: 189.5}
  DeCo decoder, x:
    base: jit_deco_b16
    published: {macs_without_attention: 25.91 G, fid: 41.2}
  DeCo decoder, v:
    base: jit_deco_b16
    train.predict: v
    published: {macs_without_attention: 25.91 G, fid: 42.07}
  PixelDiT decoder, x:
    base: jit_pixeldit_b16
    published: {macs_without_attention: 33.78 G, fid: 39.2}
  PixelDiT decoder, v:
    base: jit_pixeldit_b16
    train.predict: v
    published: {macs_without_attention: 33.78 G, fid: 44.85}
  Skips, x:
    downsample: none
    published: {macs_without_attention: 23.20 G, fid: 38.53}
  Skips, v:
    downsample: none
    train.predict: v
    published: {macs_without_attention: 23.20 G, fid: 185.54}
