doc: Projectors from a block's tokens to the features of a REPA teacher.

modules:
  repa_conv:
    params: {width: int}
    nodes:
      out: {op: conv, width: $width}

  repa_linear:
    params: {width: int}
    nodes:
      out: {op: linear, width: $width}

  repa_mlp:
    params: {width: int}
    nodes:
      fc1:  {op: linear, width: 2048}
      act1: {op: silu}
      fc2:  {op: linear, width: 2048}
      act2: {op: silu}
      out:  {op: linear, width: $width}
