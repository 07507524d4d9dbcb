"""The sources of rows under the model with memory, or without noise."""
