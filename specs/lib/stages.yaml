doc: What joins the stages of a U. Prefix tokens bypass each change of grid.
imports: [blocks]

modules:
  skip_block:
    doc: A block that first fuses a skip, if it gets one. The skip is zero at prefix tokens.
    params: {fusion: module, block_op: module, dropout: 0.0}
    offers: [dropout]
    inputs: [x, cond, skip?]
    nodes:
      padded: {op: zero_prefix, in: skip, prefix: $x.prefix, when: $skip.present}
      fuse:   {op: $fusion, in: [x, padded], when: $skip.present}
      block:  {op: $block_op, in: [_, cond]}

  add_linear:
    inputs: [x, skip]
    nodes:
      sum: {op: add, in: [x, skip]}
      out: {op: linear, width: $x.width}

  concat_linear:
    params: {init: xavier}
    inputs: [x, skip]
    nodes:
      both: {op: concat, in: [x, skip]}
      out:  {op: linear, width: $x.width, init: $init}

  down_unshuffle:
    params: {width: $x.width}
    nodes:
      grid:  {op: drop_prefix}
      conv:  {op: conv, width: $width / 4, bias: false}
      fold:  {op: unshuffle}
      whole: {op: copy_prefix, in: [_, x]}

  down_max_pool:
    nodes:
      grid:  {op: drop_prefix}
      pool:  {op: max_pool}
      whole: {op: copy_prefix, in: [_, x]}

  down_conv:
    nodes:
      grid:  {op: drop_prefix}
      conv:  {op: conv, width: $x.width, stride: 2, bias: false}
      whole: {op: copy_prefix, in: [_, x]}

  up_shuffle:
    params: {width: $x.width}
    nodes:
      grid:   {op: drop_prefix}
      conv:   {op: conv, width: 4 * $width, bias: false}
      spread: {op: shuffle}
      whole:  {op: copy_prefix, in: [_, x]}
