"""The noisy model of independent rows, with its sources integrated out."""
