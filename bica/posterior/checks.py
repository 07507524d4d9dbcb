"""Posterior predictive checks: do the unmixed data look like data that the model would make?"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.stats import kstwo

from bica.data.rank import spread_sample
from bica.densities.kernels import draw_mixture
from bica.model.spec import MIXTURE

REPLICATES = 20  # their range is then about a 90% band
_MOST_ROWS = 5000  # with more, departures too small to matter would be flagged
_LEVEL = 0.01  # for all sources together
_LEAST_DEPENDENCE = 0.1  # a smaller correlation is not worth a note, even if it is real


class Checks(NamedTuple):
    observed: np.ndarray  # (rows, sources), by the linear unmixing; with lags, the innovations
    replicated: np.ndarray  # (replicate, rows, sources), likewise
    density_distance: np.ndarray  # Kolmogorov-Smirnov, for each source
    density_misfit: np.ndarray
    dependence: np.ndarray  # (source, source): correlation of sizes beyond the replicates'
    dependent: np.ndarray


def predictive_checks(
    posterior: xr.Dataset, values: np.ndarray, block: np.ndarray, unmixing: np.ndarray
) -> Checks:
    """Unmix the data and replicates of it alike, so that noise affects both in the same way.

    `values` holds the fitted rows less any effects, and `unmixing` is (source, channel).
    The checks are seeded.
    """
    rows = checked_rows(len(values))
    values, block = values[rows], block[rows]
    average = "average" if "average" in posterior else "mean"
    centre = posterior[average].mean(("chain", "draw")).to_numpy()
    rng = np.random.default_rng(0)
    prefix = "block_" * ("block" in posterior.dims)
    names = ("A", average, "sigma", *(prefix + name for name in MIXTURE))
    arrays = [posterior[name].to_numpy() for name in names]
    picks = zip(*(rng.integers(n, size=REPLICATES) for n in arrays[0].shape[:2]), strict=True)
    tables = [values, *(_replicate(block, rng, *(x[at] for x in arrays)) for at in picks)]
    unmixed = np.array([np.where(np.isnan(values), 0, x - centre) @ unmixing.T for x in tables])
    return compared(unmixed)


def checked_rows(count: int) -> np.ndarray:
    return spread_sample(np.arange(count), _MOST_ROWS)


def compared(unmixed: np.ndarray) -> Checks:
    """`unmixed` is (table, rows, sources): the data's, and then each replicate's."""
    rows, m = unmixed.shape[1:]
    ordered = np.sort(unmixed, axis=1)
    pooled = np.sort(unmixed[1:].reshape(-1, m), axis=0)
    levels = np.array([*map(np.searchsorted, pooled.T, ordered[0].T, strict=True)]) / len(pooled)
    distance = np.abs(levels - (np.arange(rows) + 0.5) / rows).max(axis=1)

    sizes = np.abs(unmixed - np.median(unmixed[0], axis=0))
    correlations = np.array([np.atleast_2d(np.corrcoef(size.T)) for size in sizes])
    excess = correlations[0] - correlations[1:].mean(axis=0)
    chance = np.maximum(correlations[1:].std(axis=0), rows**-0.5)
    dependent = np.abs(excess) > np.maximum(4.5 * chance, _LEAST_DEPENDENCE)
    misfit = distance > kstwo.isf(_LEVEL / m, rows)
    return Checks(unmixed[0], unmixed[1:], distance, misfit, excess, dependent)


def _replicate(block: np.ndarray, rng: np.random.Generator, *draw: np.ndarray) -> np.ndarray:
    A, mean, sigma = draw[:3]
    theta, knots, bandwidth = (x.reshape(-1, *x.shape[-2:]) for x in draw[3:])
    return rng.normal(mean + draw_mixture(block, theta, knots, bandwidth, rng) @ A, sigma)
