"""From a typed graph to Python source, and from that source to a class."""
