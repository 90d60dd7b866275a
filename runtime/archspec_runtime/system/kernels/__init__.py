"""Triton kernels. Each has a plain twin, which the tests hold it to."""

import os

os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # or Triton warns that its default changes
