"""Gaussian factor analysis: the sources' subspace and the noise, when channels exceed sources."""

from typing import NamedTuple

import numpy as np

# As a share of what the other channels cannot predict. The maximum is often at zero noise in one
# channel, which is a poor place to start from.
_LEAST_NOISE = 0.05


class Factors(NamedTuple):
    loadings: np.ndarray  # (source, channel)
    noise_variance: np.ndarray  # of each channel
    deviance: float  # -2 log-likelihood of a row, less its constant


def fit_factors(covariance: np.ndarray, count: int, groups: np.ndarray) -> Factors:
    """Maximum likelihood, with one noise variance for each group of channels.

    It works on the covariance alone, unlike scikit-learn's, which also cannot tie variances.
    """
    variance = np.diag(covariance)
    sd = np.sqrt(variance)

    def pooled(values: np.ndarray) -> np.ndarray:
        return (np.bincount(groups, values) / np.bincount(groups))[groups]

    # What the other channels cannot predict bounds each channel's noise from above.
    unpredictable = variance / np.diag(np.linalg.inv(covariance / np.outer(sd, sd)))
    noise = pooled(unpredictable) * (1 - 0.5 * count / len(sd))
    previous = np.inf
    for _ in range(200):
        unit = np.sqrt(noise)
        values, vectors = np.linalg.eigh(covariance / np.outer(unit, unit))
        strengths = np.maximum(values[-count:], 1 + 1e-3)
        loadings = (vectors[:, -count:] * np.sqrt(strengths - 1)).T * unit
        deviance = np.log(noise).sum() + values[:-count].sum()
        deviance += (np.log(strengths) + values[-count:] / strengths).sum()
        if previous - deviance < 1e-6:
            break
        previous = deviance
        noise = pooled(
            np.maximum(variance - (loadings**2).sum(axis=0), _LEAST_NOISE * unpredictable)
        )
    return Factors(loadings, noise, float(deviance))
