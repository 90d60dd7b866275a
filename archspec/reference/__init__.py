"""The language described from its own classes, for people and for editors."""
