doc: The transformer parts that the families share.

modules:
  attention:
    doc: Multi-head self-attention, by default JiT's. The later fields are those of `attend`.
    params:
      heads: int
      kv_heads: {default: 0, min: 0}
      dropout: 0.0
      qkv_bias: true
      init: xavier
      qk_norm: rms
      rope: axial
      rope_span: 0.0
      window: 0
      shifted: false
      neighbourhood: 0
      top_k: 0
    offers: [heads, kv_heads, init, qk_norm, rope, rope_span, window, shifted, neighbourhood, top_k]
    inputs: [x, keys?]
    require:
      - that: $kv_heads == 0 or $x.width % $heads == 0
        else: the heads must divide the width
        hint: change `heads` or the width
    nodes:
      qkv:
        op: linear
        width: ($heads + 2 * $kv_heads) * $x.width / $heads if $kv_heads else 3 * $x.width
        bias: $qkv_bias
      mix:  {op: attend, in: [qkv, keys]}
      out:  {op: linear, width: $x.width}
      drop: {op: dropout, p: $dropout}
    outputs: {x: drop, scores: mix.scores?, keys: mix.keys?}

  swiglu:
    doc: A gated MLP.
    params: {width: $x.width, hidden: 8 * $width // 3, activation: silu, bias: true, dropout: 0.0}
    nodes:
      up:   {op: linear, width: 2 * $hidden, bias: $bias}
      gate: {op: glu, activation: $activation}
      drop: {op: dropout, p: $dropout}
      down: {op: linear, width: $width, bias: $bias}

  geglu:
    params: {hidden: 8 * $x.width // 3, bias: true, dropout: 0.0}
    offers: [dropout]
    nodes:
      gated: {op: swiglu, activation: gelu, hidden: $hidden, bias: $bias}

  mlp:
    doc: Two linear layers around an activation.
    params:
      ratio:      4.0
      hidden:     {type: int, default: $ratio * $x.width}
      activation: {type: module, default: gelu}
      init:       xavier
      dropout:    0.0
    nodes:
      up:   {op: linear, width: $hidden, init: $init}
      act:  {op: $activation}
      drop: {op: dropout, p: $dropout}
      down: {op: linear, width: $x.width, init: $init}

  layer_scale:
    doc: A learned factor for each channel, which starts at `init` (LayerScale).
    params: {init: 0.1}
    nodes:
      gain: {op: parameter, width: $x.width, init: $init}
      out:  {op: multiply, in: [x, gain]}

  jit_block:
    doc: Attention, then an MLP, each modulated and gated by a condition for the image or each token.
    params:
      heads: int
      dropout: 0.0
      norm:      {type: module, default: rms_norm}
      attention: {type: module, default: attention}
      mlp:       {type: module, default: swiglu}
    offers: [dropout]
    inputs: [x, cond, keys?]
    nodes:
      mod:   {op: linear, in: cond, width: 6 * $x.width, init: zero}
      m:     {op: split, into: [shift1, scale1, gate1, shift2, scale2, gate2]}
      norm1: {op: $norm, in: x}
      mod1:  {op: modulate, in: [_, m.shift1, m.scale1]}
      attn:  {op: $attention, in: [_, keys], heads: $heads}
      res1:  {op: gated_add, in: [x, _, m.gate1]}
      norm2: {op: $norm}
      mod2:  {op: modulate, in: [_, m.shift2, m.scale2]}
      ffn:   {op: $mlp}
      res2:  {op: gated_add, in: [res1, _, m.gate2]}
    outputs: {x: res2, scores: attn.scores?, keys: attn.keys?}

  jit_embed:
    doc: Patches to tokens, through a narrow linear bottleneck unless that is 0.
    params: {patch: int, bottleneck: int, width: int, sincos: true, init: xavier}
    inputs: [z]
    nodes:
      patches: {op: patchify, patch: $patch}
      narrow:  {op: linear, width: $bottleneck, bias: false, init: $init, when: $bottleneck > 0}
      widen:   {op: linear, width: $width, init: $init}
      placed:  {op: add_sincos, when: $sincos}

  jit_head:
    doc: From tokens back to an image. It starts as zero.
    params: {patch: int, channels: int, norm_op: {type: module, default: rms_norm}}
    inputs: [x, cond]
    nodes:
      mod:   {op: linear, in: cond, width: 2 * $x.width, init: zero}
      m:     {op: split, into: [shift, scale]}
      grid:  {op: drop_prefix, in: x}
      norm:  {op: $norm_op}
      moved: {op: modulate, in: [_, m.shift, m.scale]}
      out:   {op: linear, width: $patch ** 2 * $channels, init: zero}
      image: {op: unpatchify, patch: $patch}

  time_mlp:
    doc: A sinusoid of the time through two linear layers.
    params: {width: int, features: 256, scale: 1.0, period: 10000.0, init: normal}
    inputs: [t]
    nodes:
      code: {op: sinusoid, width: $features, scale: $scale, period: $period}
      fc1:  {op: linear, width: $width, init: $init}
      act:  {op: silu}
      fc2:  {op: linear, width: $width, init: $init}

  condition:
    doc: What blocks are modulated by.
    inputs: [time, label?]
    nodes:
      sum: {op: add, in: [time, label], when: $label.present}
      act: {op: silu}
