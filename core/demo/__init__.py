"""Demonstration scenes."""
