doc: PixelDiT-XL/16 at 256 pixels.
extends: [lib/pixeldit_decoder, lib/ddt_trunk]
params: {depths: [26, 4]}
expect: {params: 797_383_203}
