"""Each benchmark times archspec and a peer in one run, and prints the ratio."""
