doc: PixelU-H/32 at 512 pixels.
extends: pixelu_h16
params: {image_size: 512}
expect: {params: 1_171_851_368, macs_without_attention: 137_790_062_592, macs: 141.303 G}
