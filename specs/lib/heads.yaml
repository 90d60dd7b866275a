doc: The way back to an image, for families whose head reads no condition.

modules:
  linear_head:
    doc: A norm and a linear layer on the grid's tokens. It starts as zero.
    params: {patch: int, channels: int, bias: true}
    nodes:
      grid:  {op: drop_prefix}
      norm:  {op: rms_norm}
      out:   {op: linear, width: $patch ** 2 * $channels, bias: $bias, init: zero}
      image: {op: unpatchify, patch: $patch}
