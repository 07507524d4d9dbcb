"""Posterior predictive checks: do the unmixed data look like data that the model would make?"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.stats import kstwo

_REPLICATES = 20
_MOST_ROWS = 5000
_LEVEL = 0.01  # for all sources together
_LEAST_DEPENDENCE = 0.1


class Checks(NamedTuple):
    observed: np.ndarray  # (rows, sources), by the linear unmixing
    replicated: np.ndarray  # (replicate, rows, sources), likewise
    density_distance: np.ndarray  # Kolmogorov-Smirnov, for each source
    density_misfit: np.ndarray
    dependence: np.ndarray  # (source, source): correlation of sizes beyond the replicates'
    dependent: np.ndarray


def predictive_checks(posterior: xr.Dataset, values: np.ndarray, unmixing: np.ndarray) -> Checks:
    """Unmix the data and replicates of it alike, so that noise affects both in the same way.

    `values` holds the fitted rows, and `unmixing` is (source, channel). The checks are seeded.
    """
    values = values[:: -(-len(values) // _MOST_ROWS)]
    centre = posterior["mean"].mean(("chain", "draw")).to_numpy()
    rng = np.random.default_rng(0)
    names = ("A", "mean", "sigma", "theta", "knots", "bandwidth")
    arrays = [posterior[name].to_numpy() for name in names]
    picks = zip(*(rng.integers(n, size=_REPLICATES) for n in arrays[0].shape[:2]), strict=True)
    tables = [values, *(_replicate(len(values), rng, *(x[at] for x in arrays)) for at in picks)]
    unmixed = np.array([np.where(np.isnan(values), 0, x - centre) @ unmixing.T for x in tables])
    rows, m = unmixed.shape[1:]

    ordered = np.sort(unmixed, axis=1)
    pooled = np.sort(unmixed[1:].reshape(-1, m), axis=0)
    levels = np.array([*map(np.searchsorted, pooled.T, ordered[0].T)]) / len(pooled)
    distance = np.abs(levels - (np.arange(rows) + 0.5) / rows).max(axis=1)

    sizes = np.abs(unmixed - np.median(unmixed[0], axis=0))
    correlations = np.array([np.atleast_2d(np.corrcoef(size.T)) for size in sizes])
    excess = correlations[0] - correlations[1:].mean(axis=0)
    chance = np.maximum(correlations[1:].std(axis=0), rows**-0.5)
    dependent = np.abs(excess) > np.maximum(4.5 * chance, _LEAST_DEPENDENCE)
    misfit = distance > kstwo.isf(_LEVEL / m, rows)
    return Checks(unmixed[0], unmixed[1:], distance, misfit, excess, dependent)


def _replicate(rows: int, rng: np.random.Generator, *draw: np.ndarray) -> np.ndarray:
    A, mean, sigma, theta, knots, bandwidth = draw
    labels = np.column_stack([rng.choice(len(weights), rows, p=weights) for weights in theta])
    sources = rng.normal(knots[range(len(A)), labels], bandwidth[range(len(A)), labels])
    return rng.normal(mean + sources @ A, sigma)
