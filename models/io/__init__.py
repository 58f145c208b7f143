"""Model files and published checkpoints."""
