doc: pMF-B/16 at 256 pixels.
extends: lib/pmf
expect: {params: 175_474_304}
