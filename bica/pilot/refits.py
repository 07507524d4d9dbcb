"""Point fits to parts of the record, which do not depend on the model being right.

The scatter of estimates from halves of a record, about the estimate from the whole, is close to
that estimate's own sampling error. Halves made of long stretches allow for serial dependence, and
random starts reveal rival optima.

Each result is a leak, (source, source): the share of a refitted source's variance that comes from
each of the pilot's other sources. The diagonal holds the share that comes from none of them.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import hadamard

from bica import autoregression as ar
from bica.identify import correlations, matching_order
from bica.model.spec import Pilot
from bica.pilot.separate import Start, separate
from bica.pilot.start import PilotFitter

STRETCHES = 16
# Each marks half of the stretches, and any two overlap in a quarter. They go by how often they
# switch: the first is the earlier half, and the last is every other stretch.
SPLITS = np.array(sorted(hadamard(STRETCHES) > 0, key=lambda marks: np.diff(marks).sum())[1:])
_INTERLEAVED = SPLITS[[6, 8, 10, 14]]
_JITTER = 1e-3  # keeps a half of full rank, even if a source is silent all through it


class Refitter:
    """Refits the pilot's sources to some of the `kept` rows."""

    def __init__(self, fitter: PilotFitter, pilot: Pilot, kept: np.ndarray) -> None:
        self.fitter, self.sources, self.lags = fitter, len(pilot.mixing), fitter.lags
        self.rows = kept if self.lags else fitter.fullest(self.sources, kept)
        self.block = fitter.block[self.rows]
        self.run = np.searchsorted(fitter.runs[:, 1], self.rows, side="right")
        # Without noise, a refit finds its own principal components too.
        own_subspace = fitter.noise == "none" and self.sources < fitter.spanning.sum()
        to_series = np.eye(len(pilot.scale))[fitter.spanning] if own_subspace else pilot.unmixing
        self.unmixing = pilot.unmixing[:, fitter.spanning] if own_subspace else np.eye(self.sources)
        self.series = (fitter.completed[self.rows] - pilot.centre) @ to_series.T
        root = np.linalg.cholesky(to_series @ fitter.covariance @ to_series.T)
        self.series += _JITTER * fitter.rng.standard_normal(self.series.shape) @ root.T
        self.covariance = root @ root.T
        self.in_time_order = not ar.is_sorted(fitter.data.values)

    @cached_property
    def scatter(self) -> np.ndarray:
        """The mean leak of eight refits from random starts. Each has half of every block."""
        order = np.arange(len(self.rows))
        order = order if self.in_time_order else self.fitter.rng.permutation(order)
        order = order[np.argsort(self.block[order], kind="stable")]
        sizes = np.bincount(self.block)
        place = (np.argsort(order) - (np.cumsum(sizes) - sizes)[self.block]) / sizes[self.block]
        splits = _INTERLEAVED[:, (STRETCHES * place).astype(int)]
        return np.mean([self.leak(half, start=True) for half in (*splits, *~splits)], axis=0)

    def leak(self, marks: np.ndarray, start: Start, series: np.ndarray | None = None) -> np.ndarray:
        """Of one refit to the marked rows, of the record or of other `series` in its place."""
        covariance = self.covariance if series is None else np.atleast_2d(np.cov(series.T))
        m, series = self.sources, self.series if series is None else series
        # A stretch brings the rows before it, as the past of its first rows.
        at = np.flatnonzero(np.convolve(marks, np.ones(self.lags + 1))[self.lags :])
        if len(at) < m + 3:
            return (1 - np.eye(m)) / m
        how = self.lags, ar.stretches(self.rows[at], self.run[at]), self.fitter.rng, start
        found = separate(series[at], self.block[at], m, *how)[1]
        leak = _leak(found, self.unmixing, covariance)
        if start is True:
            return leak
        # A part says nothing of a source that is silent in it, so the leak must show there too.
        return np.minimum(leak, _leak(found, self.unmixing, np.atleast_2d(np.cov(series[at].T))))


def _leak(found: np.ndarray, unmixing: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    both, among = (correlations(x, unmixing, covariance) for x in (found, unmixing))
    both = both[matching_order(both)[0]]
    gain = np.linalg.solve(among, both.T).T
    within, others = (gain * both).sum(axis=1), gain**2 * (1 - np.eye(len(gain)))
    inside = (within - np.diag(both) ** 2).clip(0) / others.sum(axis=1).clip(1e-300)
    return others * inside[:, None] + np.diag((1 - within).clip(0))
