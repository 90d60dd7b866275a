"""How good a set of images is: networks that describe it, its statistics, and the metrics."""
