doc: JiT-B/16's trunk with DeCo's decoder.
extends: lib/deco_decoder
