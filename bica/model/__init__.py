"""The noisy ICA model in PyMC, and the pilot fit that scales it to the data."""
