doc: MiniT2I-B/16 at 512 pixels.
extends: lib/minit2i
expect: {params: 256_548_480}
