"""Which channels share a noise sd."""

import numpy as np
from scipy.optimize import nnls
from scipy.stats import chi2

from bica.densities.table import fitted_scores

# Channels whose sds differ by this factor, with none between, are taken to be in other units.
_UNIT_GAP = 30
_LEVEL = 0.05  # a false alarm only slows the chains


def noise_groups(noise: str, scale: np.ndarray, sources: int, referenced: bool) -> np.ndarray:
    """For each channel, the number of the noise sd that it uses, judging by shape and scale."""
    n = len(scale)
    # An average reference correlates the noise. Within Ledermann's bound the covariance holds
    # each channel's sd in place; beyond it, one sd would swell to mimic that correlation.
    held = not referenced or (n - sources) ** 2 >= n + sources
    if noise == "channel" or (noise == "auto" and n > max(sources, 2) and held):
        return np.arange(n)
    groups = np.zeros(n, dtype=int)
    if noise == "auto":
        order = np.argsort(scale)
        groups[order[1:]] = np.cumsum(scale[order][1:] > _UNIT_GAP * scale[order][:-1])
    return groups


def is_unequal(sources: np.ndarray, unmixing: np.ndarray, groups: np.ndarray) -> bool:
    """Whether a square mixture shows that its noise differs within those groups: a score test.

    Noise of covariance Q in the unmixed `sources` gives their scores psi the mean products
    Q_jk F_jk, to first order. With I a source's Fisher information, F_jk is the information on
    Q_jk that is left once the unmixing is fitted: I_j I_k (I_j - 1)(I_k - 1) / (I_j I_k - 1).
    """
    j, k = np.triu_indices(len(unmixing), 1)
    freed = len(groups) - groups.max() - 1
    if len(j) < len(groups) or not freed:
        return False
    scores = np.array([fitted_scores(source) for source in sources.T])
    products = scores @ scores.T / len(sources)
    I = np.diag(products).clip(1.05)
    root = np.sqrt(I[j] * I[k] * (I[j] - 1) * (I[k] - 1) / (I[j] * I[k] - 1))
    z = products[j, k] / root * len(sources) ** 0.5
    by_channel = root[:, None] * unmixing[j] * unmixing[k]
    by_group = by_channel @ np.eye(groups.max() + 1)[groups]
    shared, separate = (_misfit(design, z) for design in (by_group, by_channel))
    # Sources that are not quite independent also correlate their scores, in no such pattern.
    dispersion = max(1, separate / (len(j) - len(groups))) if len(j) > 2 * len(groups) else 1
    return bool((shared - separate) / dispersion > chi2.isf(_LEVEL, freed))


def _misfit(design: np.ndarray, z: np.ndarray) -> float:
    """The least sum of squares, with no negative variance."""
    return nnls(design / np.linalg.norm(design, axis=0).clip(1e-300), z)[1] ** 2
