"""How much noise a square mixture of independent rows can hold, by a score test.

Noise in a channel reaches every source, and so makes them dependent. Let r_j be the part of source
j's score -f'/f that is not linear in it, with variance K_j. If the noise has covariance Q among the
sources, the mean of r_i r_j is Q_ij K_i K_j, with variance K_i K_j / rows, and no small error in
the unmixing changes it. A weighted regression over the pairs then gives each channel's variance.
"""

import numpy as np
from scipy.stats import chi2, norm

from bica.densities.table import fitted_scores

_LEVEL = 0.01  # of the test, and of the bound


def noise_bound(sources: np.ndarray, unmixing: np.ndarray) -> float:
    """An upper bound on the share of any source's variance that is noise. It is 1 if there is
    evidence of noise, or if the data say nothing. The columns of `sources` have variance 1."""
    (rows, m), paths = sources.shape, unmixing / np.linalg.norm(unmixing, axis=0)
    scores = np.array([fitted_scores(source) for source in sources.T])
    bends = scores - (scores * sources.T).mean(axis=1, keepdims=True) * sources.T
    K, (i, j) = bends.var(axis=1), np.triu_indices(m, 1)
    weights = np.sqrt(rows * K[i] * K[j])
    observed, design = rows * np.cov(bends)[i, j] / weights, weights[:, None] * paths[i] * paths[j]
    # In these units a variance of 1 is as much as a whole source, which the prior rules out.
    covariance = np.linalg.inv(design.T @ design + np.eye(m))
    variances = covariance @ design.T @ observed
    explained = design @ variances
    misfit = max(((observed - explained) ** 2).sum() / (len(observed) - m), 1)
    if explained @ explained > misfit * chi2.isf(_LEVEL, m):
        return 1.0
    errors = np.sqrt(misfit * (paths**2 @ covariance * paths**2).sum(axis=1))
    return min(float((paths**2 @ variances + norm.isf(_LEVEL) * errors).max()), 1.0)
