"""The primitive ops. Importing this package adds them to the language."""

from archspec.ops import attention, embeddings, grid, linear, norms, pointwise, prefix

__all__ = ["attention", "embeddings", "grid", "linear", "norms", "pointwise", "prefix"]
