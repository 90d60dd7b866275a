doc: DiT-B/2 on 32-pixel images.
extends: lib/dit
