"""Moderate outliers: rows that screening lets pass, but that no mixing of the sources explains.

A source may have any tail, so size alone says nothing. But independent sources are seldom far out
at once, and Gaussian noise is never far out.
"""

import numpy as np
import pandas as pd
from scipy.stats import chi2

from bica.model.spec import Pilot

_SHOULDER, _TAIL = 0.9, 0.97  # quantiles of size, which a few per cent of outliers leave in place
_CHANCE = 0.02  # that an exponential tail would put any row of the record so far out
_LEAST_ROWS = 100  # for three rows in the tail


def find_outliers(values: np.ndarray, block: np.ndarray, pilot: Pilot) -> np.ndarray:
    """Marks them. `values` is (rows, channels), with no gaps. Each block has its own scale."""
    rows, (m, n) = len(values), pilot.mixing.shape
    if rows < _LEAST_ROWS:
        return np.zeros(rows, bool)
    sources = pilot.sources(values)
    sizes = np.abs(sources - np.median(sources, axis=0))
    sizes /= pd.DataFrame(sizes).groupby(block).transform("mean").to_numpy().clip(1e-12)
    shoulder, tail = np.quantile(sizes, [_SHOULDER, _TAIL], axis=0)
    slope = (tail - shoulder) / np.log((1 - _SHOULDER) / (1 - _TAIL))
    # Minus the log of the chance of being that far out, were each tail exponential.
    surprise = ((sizes - tail) / slope.clip(1e-9) - np.log(1 - _TAIL)).clip(0)
    limit = np.log(rows * m / _CHANCE)
    far, unexplained = surprise > limit, np.zeros(rows, bool)
    if m > 1:
        unexplained = far.any(axis=1) & (np.sort(surprise)[:, -2] > np.log(100 * (m - 1)))
    if m < n:
        residuals = (values - pilot.centre - sources @ pilot.mixing) / pilot.sigma
        spread = np.quantile(np.abs(residuals), _SHOULDER, axis=0).clip(1e-12)
        squares = ((residuals / spread) ** 2).sum(axis=1)
        squares *= chi2.ppf(_SHOULDER, n - m) / np.quantile(squares, _SHOULDER)
        unexplained |= squares > 2 * chi2.isf(_CHANCE / rows, n - m)
    # A run of such rows is an event, such as a heartbeat, whose sources go together.
    beside = np.convolve(unexplained | far.any(axis=1), [1, 0, 1], "same") > 0
    if not unexplained.any() or 2 * (unexplained & beside).sum() >= unexplained.sum():
        return np.zeros(rows, bool)
    # Where there are outliers, some lie along one source by chance. More than that are its own.
    stray = far[~unexplained].sum(axis=0) <= 2 * unexplained.sum() * (unexplained.sum() > 1)
    return unexplained | far[:, stray].any(axis=1)
