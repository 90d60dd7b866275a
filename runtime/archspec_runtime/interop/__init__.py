"""Models as files: ours, and those of other code."""
