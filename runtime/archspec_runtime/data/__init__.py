"""Images with or without labels, from wherever people keep them."""
