doc: JiT-H/32 at 512 pixels.
extends: jit_h16
params: {image_size: 512}
expect: {params: 956_055_616, macs: 182.852 G}
