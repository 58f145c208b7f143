"""Loading a model and running it on a tile."""
