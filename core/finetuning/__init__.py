"""Fine-tuning a model on one event from a few labels."""
