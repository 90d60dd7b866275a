doc: HDiT for Oxford Flowers at 256 pixels, without labels.
extends: lib/hdit
params: {classes: 0, dropout: 0.1, dropout_level: $levels}
train: {weight_decay: 1e-3}
sample: {sigmas: [0.01, 160]}
expect: {params: 22_361_274}
