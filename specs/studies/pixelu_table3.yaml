doc: PixelU's Table 3, against JiT with guidance. The paper counts attention for JiT only.
base: pixelu_b16
images: 1_281_167

rows:
  JiT-B/16:
    base: jit_b16
    published: {macs: 25 G, fid: 3.66, is: 275.1}
  PixelU-B/16:
    base: pixelu_b16
    published: {macs_without_attention: 21.8 G, fid: 3.4, is: 276.01}
  JiT-L/16:
    base: jit_l16
    published: {macs: 88 G, fid: 2.36, is: 298.5}
  PixelU-L/16:
    base: pixelu_l16
    published: {macs_without_attention: 73.1 G, fid: 2.17, is: 295.88}
  JiT-H/16:
    base: jit_h16
    published: {macs: 182 G, fid: 1.86, is: 303.4}
  JiT-G/16:
    base: jit_g16
    published: {macs: 383 G, fid: 1.82, is: 292.6}
  PixelU-H/16:
    base: pixelu_h16
    published: {macs_without_attention: 136.9 G, fid: 1.63, is: 305.88}
