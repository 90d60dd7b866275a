doc: What every family has. The runtime calls a model with these inputs.
imports: [blocks]

params:
  image_size: {type: size, default: 256, doc: "A side in pixels, or [height, width]"}
  channels:   {default: 3, min: 1, doc: Of the image}
  classes:    {default: 1000, min: 0, doc: 0 is a model without labels}

inputs:
  z: {type: image, size: $image_size, channels: $channels}
  t: time
  y: {type: label, classes: $classes}

train:
  epochs: 600
  warmup_epochs: 5
  noise_scale: max(1, min($image_size) / 256)

sample:
  cfg: 2.9
