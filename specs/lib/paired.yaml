doc: Adds a second image of the data to any family. It joins the noisy image's channels.
imports: [conditions]

params:
  source_channels: {type: int, default: $channels, min: 1, doc: Of the given image}
  source_column:   {default: source, doc: Of the data}

inputs:
  source: {type: image, channels: $source_channels, column: $source_column}

edit:
  z: {after: {op: join_image, in: [_, source]}, as: source}
