"""Memory and time, from the graph and without torch."""
