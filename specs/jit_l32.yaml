doc: JiT-L/32 at 512 pixels.
extends: jit_l16
params: {image_size: 512}
expect: {params: 461_534_176}
