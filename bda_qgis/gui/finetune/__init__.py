"""The Fine-tune page and its dialog."""
