doc: JiT-B/16's trunk with PixelDiT's decoder.
extends: lib/pixeldit_decoder
