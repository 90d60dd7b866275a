doc: PixNerd-XL/16 at 256 pixels.
extends: [lib/pixnerd_decoder, lib/ddt_trunk]
params: {depths: [26, 4]}
expect: {params: 700_589_219, macs: 134_275_383_296}
