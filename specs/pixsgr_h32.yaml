doc: PixSGR-H/32 at 512 pixels.
extends: pixsgr_h16
params: {image_size: 512}
