doc: How a condition joins a model.

modules:
  join_image:
    doc: The channels of x, then those of `image` at its size.
    inputs: [x, image]
    nodes:
      sized:  {op: resize, in: [image, x]}
      joined: {op: concat, in: [x, _]}

  add_vector:
    doc: x plus an MLP of `vector`.
    inputs: [x, vector]
    nodes:
      up:   {op: linear, in: vector, width: $x.width}
      act:  {op: silu}
      down: {op: linear, width: $x.width}
      sum:  {op: add, in: [x, _]}

  add_text:
    doc: x plus an MLP of the mean of a text's features.
    inputs: [x, text]
    nodes:
      mean:   {op: pool_text, in: text}
      normed: {op: layer_norm}
      mlp:    {op: add_vector, in: [x, _]}

  attend_to_text:
    doc: x plus its cross-attention to a text's tokens. It starts as x.
    params: {heads: int}
    inputs: [x, text]
    nodes:
      words: {op: text_sequence, in: text}
      kv:    {op: linear, width: 2 * $x.width}
      norm:  {op: rms_norm, in: x}
      q:     {op: linear, width: $x.width}
      mix:   {op: cross_attend, in: [q, kv], heads: $heads}
      out:   {op: linear, width: $x.width, init: zero}
      sum:   {op: add, in: [x, _]}

  add_scalar:
    doc: x plus an MLP of a scalar's sinusoid.
    inputs: [x, scalar]
    nodes:
      waves: {op: sinusoid, in: scalar}
      mlp:   {op: add_vector, in: [x, _]}
