doc: The transformer parts that the families share.

modules:
  attention:
    doc: Multi-head self-attention with q/k norm and 2D RoPE.
    params: {heads: int, dropout: 0.0}
    nodes:
      qkv:  {op: linear, width: 3 * $x.width}
      mix:  {op: attend, heads: $heads, qk_norm: rms, rope: axial}
      out:  {op: linear, width: $x.width}
      drop: {op: dropout, p: $dropout}
    outputs: {x: drop, scores: mix.scores}

  swiglu:
    params: {width: $x.width, hidden: 8 * $width // 3, dropout: 0.0}
    nodes:
      up:   {op: linear, width: 2 * $hidden}
      gate: {op: glu, activation: silu}
      drop: {op: dropout, p: $dropout}
      down: {op: linear, width: $width}

  jit_block:
    doc: Attention, then SwiGLU, each modulated and gated by the condition.
    params: {heads: int, dropout: 0.0}
    inputs: [x, cond]
    nodes:
      act:   {op: silu, in: cond}
      mod:   {op: linear, width: 6 * $x.width, init: zero}
      m:     {op: split, into: [shift1, scale1, gate1, shift2, scale2, gate2]}
      norm1: {op: rms_norm, in: x}
      mod1:  {op: modulate, in: [_, m.shift1, m.scale1]}
      attn:  {op: attention, heads: $heads, dropout: $dropout}
      res1:  {op: gated_add, in: [x, _, m.gate1]}
      norm2: {op: rms_norm}
      mod2:  {op: modulate, in: [_, m.shift2, m.scale2]}
      mlp:   {op: swiglu, dropout: $dropout}
      res2:  {op: gated_add, in: [res1, _, m.gate2]}
    outputs: {x: res2, scores: attn.scores}

  jit_embed:
    doc: Patches through a narrow linear bottleneck, with a fixed position code.
    params: {patch: int, bottleneck: int, width: int}
    inputs: [z]
    nodes:
      patches: {op: patchify, patch: $patch}
      narrow:  {op: linear, width: $bottleneck, bias: false}
      widen:   {op: linear, width: $width}
      placed:  {op: add_sincos}

  jit_head:
    doc: From tokens back to an image. It starts as zero.
    params: {patch: int, channels: int}
    inputs: [x, cond]
    nodes:
      act:   {op: silu, in: cond}
      mod:   {op: linear, width: 2 * $x.width, init: zero}
      m:     {op: split, into: [shift, scale]}
      grid:  {op: drop_prefix, in: x}
      norm:  {op: rms_norm}
      moved: {op: modulate, in: [_, m.shift, m.scale]}
      out:   {op: linear, width: $patch ** 2 * $channels, init: zero}
      image: {op: unpatchify, patch: $patch}

  time_mlp:
    params: {width: int}
    inputs: [t]
    nodes:
      code: {op: sinusoid, width: 256}
      fc1:  {op: linear, width: $width, init: normal}
      act:  {op: silu}
      fc2:  {op: linear, width: $width, init: normal}
