"""Atomic file replacement, and spreadsheet writers."""
