"""Other people's checkpoints in, and models for other libraries out."""
