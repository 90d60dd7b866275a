doc: A five-stage DiT-UNet at 256 pixels, sized to cost about what PixelU-B/16 does.
extends: lib/dit_unet
