"""The tuned sampler: a PyMC step method on numba kernels."""
