"""Tensors only: networks, the scan, losses and the model file."""
