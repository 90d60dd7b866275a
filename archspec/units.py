"""Counts and sizes as people read them."""


def rounded(number: float) -> str:
    """As papers print it: 22.731 G."""
    unit, size = next(((u, s) for u, s in (("G", 1e9), ("M", 1e6)) if abs(number) >= s), ("K", 1e3))
    return f"{number / size:.3f} {unit}"


def in_bytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
