doc: PixSGR-B/16 at 256 pixels.
extends: lib/pixsgr
expect: {params: 119_388_787, macs_without_attention: 25.71 G}
