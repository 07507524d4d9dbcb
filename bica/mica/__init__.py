"""MICA: maximum-likelihood ICA with learned mixture densities (Eloyan 2010, chapter 4)."""

from bica.mica.estimator import MICA, GaussianSourcesWarning

__all__ = ["MICA", "GaussianSourcesWarning"]
