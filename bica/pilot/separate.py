"""The point estimate behind the pilot and its refits, and the measure of a source's shape."""

import numpy as np
from scipy.stats import kurtosis, skew

from bica.blockica import fit_blocks
from bica.densities.gaussianity import shape_gains
from bica.densities.table import TabulatedDensity
from bica.mica.fit import ROUGH, Separator

_FINE = 0.3  # standard errors: a tolerance that adds little to an estimate's scatter

Start = bool | np.ndarray  # whether it is random, or else an unmixing from which to climb


def separate(
    values: np.ndarray,
    block: np.ndarray,
    m: int,
    lags: int,
    runs: np.ndarray,
    rng: np.random.Generator,
    start: Start,
) -> tuple[np.ndarray, ...]:
    """MICA's mixing, unmixing and filters, unless a method that uses the blocks fits better."""
    separator = Separator(values, m, lags, runs if lags else None)
    if isinstance(start, np.ndarray):
        first = separator.climb(start @ separator.dewhitener, tolerance=_FINE)
    elif lags:
        first = separator.solve(rng, 0, independent=True, tolerance=ROUGH)
    else:
        first = separator.solve(rng, independent=start, tolerance=start * _FINE)
    enough = np.bincount(block)[block] >= 5 * m
    names, labels = np.unique(block[enough], return_inverse=True)
    if lags or len(names) < 2 or m < values.shape[1]:
        return first[:3]
    fits = [first[:2]]
    fits += [fit_blocks(values[enough], labels, method=x) for x in ("covariance", "fisher")]

    def log_likelihood(fit: tuple[np.ndarray, np.ndarray]) -> float:
        sources = values @ fit[1].T
        volume = np.linalg.slogdet(fit[1] / sources.std(axis=0)[:, None]).logabsdet
        return source_gains(sources, block).sum() + len(values) * volume

    mixing, unmixing = max(fits, key=log_likelihood)
    sd = (values @ unmixing.T).std(axis=0)
    return mixing * sd, unmixing / sd[:, None], first.filters


def source_gains(sources: np.ndarray, block: np.ndarray) -> np.ndarray:
    """How much better than one Gaussian each column is fitted, after AIC, by one mixture or by a
    scale and a density for each block."""

    def by_mixture(part: np.ndarray) -> np.ndarray:
        standard = np.ascontiguousarray(((part - part.mean(axis=0)) / part.std(axis=0)).T)
        return shape_gains([*map(TabulatedDensity, standard)], len(part))

    if not np.ptp(block):
        return by_mixture(sources)
    parts = [sources[block == at] for at in np.flatnonzero(np.bincount(block) >= 10)]
    scales = sum(len(x) * np.log(sources.std(axis=0) / x.std(axis=0)) - 1 for x in parts)
    return np.maximum(by_mixture(sources), scales + sum(by_mixture(x).clip(0) for x in parts))


def moment_gains(sources: np.ndarray) -> np.ndarray:
    """Those gains from skewness and kurtosis alone: half of Jarque and Bera's statistic, after AIC.
    The logarithm keeps a heavy tail from gaining more than it can."""
    each = skew(sources) ** 2 / 12 + kurtosis(sources) ** 2 / 48
    return len(sources) * np.log1p(40 * each) / 40 - 2
