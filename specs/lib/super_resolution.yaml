doc: Adds a smaller copy of the image to any family. It is enlarged, and joins the noisy image's channels.
imports: [conditions]

params:
  factor: {default: 4, min: 1, doc: The enlargement}

inputs:
  low: {type: image, from: smaller, factor: $factor}

edit:
  z: {after: {op: join_image, in: [_, low]}, as: low}
