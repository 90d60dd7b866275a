doc: PixelU-B/32 at 512 pixels.
extends: pixelu_b16
params: {image_size: 512}
expect: {params: 165_782_016, macs_without_attention: 22_291_021_824, macs: 23.260 G}
