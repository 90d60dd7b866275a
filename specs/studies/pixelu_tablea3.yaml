doc: PixelU's Table A3, the downsampler.
base: pixelu_b16
set: {train.epochs: 160, sample.cfg: 1}
images: 1_281_167

rows:
  Max pooling:
    downsample: max_pool
    published: {fid: 27.16, is: 60.07}
  Pixel unshuffle:
    published: {macs_without_attention: 21.76 G, fid: 26.86, is: 58.46}
  Strided convolution:
    downsample: conv
    published: {fid: 27.78, is: 56.62}
