"""Training a model from labelled tiles."""
