"""Spec files: YAML with source positions, expressions, their schema, and diagnostics."""
