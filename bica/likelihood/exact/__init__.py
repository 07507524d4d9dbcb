"""The model with memory, or without noise."""
