"""From a document to a typed graph, and what can be read off that graph."""
