doc: HDiT for CIFAR-10, with global attention at both levels.
extends: lib/hdit
params: {image_size: 32, classes: 10, patch: 2, widths: [256, 512], depths: [2, 4], global_levels: 2, dropout: 0.05}
train: {weight_decay: 1e-4}
expect: {params: 20_981_809}
