doc: Adds a masked copy of the image to any family. It and its mask join the noisy image's channels.
imports: [conditions]

inputs:
  known: {type: image, from: masked}

edit:
  z: {after: {op: join_image, in: [_, known]}, as: known}
