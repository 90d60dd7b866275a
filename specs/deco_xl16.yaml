doc: DeCo-XL/16 at 256 pixels.
extends: [lib/deco_decoder, lib/ddt_trunk]
params: {depths: [28, 3]}
expect: {params: 682_282_851}
