"""Model files, checkpoints, and what a stored result depends on."""
