"""Densities as mixtures of kernels at fixed knots (Eloyan 2010, chapter 3)."""

from bica.densities.em import mixture_weights
from bica.densities.estimator import MixtureDensity
from bica.densities.knots import asinh_knots

__all__ = ["MixtureDensity", "asinh_knots", "mixture_weights"]
