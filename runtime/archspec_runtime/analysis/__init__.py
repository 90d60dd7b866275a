"""Looking inside a model as it runs."""
