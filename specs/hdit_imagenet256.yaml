doc: HDiT for ImageNet at 256 pixels.
extends: lib/hdit
params: {widths: [384, 768, 1536], depths: [2, 2, 16]}
train: {weight_decay: 1e-2}
expect: {params: 557_416_522}
