"""Devices, ranks, seeds, progress, and running a model fast."""
