"""Sizes that code with torch is tuned to, and that the estimate must know without torch."""

# On a CPU, two batched products beat the fused attention kernel's backward pass, and in bf16 its
# forward pass too. Past these numbers of tokens, their scores take too much memory.
FEW_TOKENS_TO_TRAIN = 320
FEW_TOKENS_TO_SAMPLE = 1024

TEXTS_AT_ONCE = 64  # in a text encoder's batch
