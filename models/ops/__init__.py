"""Layers and the selective scan."""
