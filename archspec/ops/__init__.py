"""The primitive ops. Importing this package adds them to the language."""

from archspec.ops import attention, conditions, embeddings, grid, linear, norms, pointwise, prefix

__all__ = [
    "attention",
    "conditions",
    "embeddings",
    "grid",
    "linear",
    "norms",
    "pointwise",
    "prefix",
]
