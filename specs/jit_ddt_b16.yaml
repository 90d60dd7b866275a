doc: JiT-B/16's trunk with DDT's decoder.
extends: lib/ddt_decoder
