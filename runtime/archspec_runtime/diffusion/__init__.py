"""Processes, conditions, guidance and solvers. They need only torch, since exports carry them."""
