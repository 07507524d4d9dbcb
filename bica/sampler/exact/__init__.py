"""Chains of the model with memory, or without noise."""
