doc: DDT-XL/2 on 32-pixel images.
extends: [lib/ddt_decoder, lib/ddt_trunk]
params: {image_size: 32, patch: 2, depths: [22, 6]}
