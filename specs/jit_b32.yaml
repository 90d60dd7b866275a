doc: JiT-B/32 at 512 pixels.
extends: jit_b16
params: {image_size: 512}
expect: {params: 133_190_400}
