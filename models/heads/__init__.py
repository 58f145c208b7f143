"""Decoders for footprints and grades."""
