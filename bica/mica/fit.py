"""From data to a MICA solution: whiten, search for a start, climb, and fix the labels."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bica import autoregression as ar
from bica.densities.table import TabulatedDensity
from bica.identify import identifying_order
from bica.mica.search import find_start, fixed_point, random_rotation
from bica.mica.solver import WhiteSeries, maximise_likelihood

RESTARTS = 2  # each costs as much as the first search
MAX_ITER = 1000  # only ends a climb that has no optimum to settle on
ROUGH = 1.0  # standard errors: a tolerance that is enough for a start
PILOT_ITER = 300  # a climb that is not over by then only creeps, as it does on dependent sources


class Solution(NamedTuple):
    """The sources have unit variance and are in the identifying form."""

    mixing: np.ndarray  # (channels, sources)
    components: np.ndarray  # (sources, channels)
    filters: np.ndarray  # (sources, lags)
    steps: int
    converged: bool


def whiten(values: np.ndarray, n_components: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The leading principal components of the standardised channels, at unit variance.

    Returns them as (components, rows), with the matrices that make them from the centred
    channels, (components, channels), and that map them back, (channels, components).
    """
    centred = values - values.mean(axis=0)
    sd = centred.std(axis=0)
    centred /= sd
    # QR, not the covariance, whose condition number would be the square of the data's.
    _, lengths, axes = np.linalg.svd(np.linalg.qr(centred, mode="r"), full_matrices=False)
    lengths, axes = lengths[:n_components] / np.sqrt(len(values)), axes[:n_components]
    # Signs that rounding cannot flip, so that a seed means the same start in any units.
    axes *= np.where(axes @ np.sqrt(np.arange(2, len(sd) + 2)) < 0, -1, 1)[:, None]
    whitener = axes / lengths[:, None]
    return whitener @ centred.T, whitener / sd, sd[:, None] * axes.T * lengths


class Separator:
    """Separates one table, (rows, channels), which is finite and of rank `n_components` or more.

    `lags` is a count or "auto", and `runs` lists the stretches of consecutive rows.
    """

    def __init__(
        self,
        values: np.ndarray,
        n_components: int,
        lags: int | str = 0,
        runs: np.ndarray | None = None,
    ) -> None:
        self.white, self.whitener, self.dewhitener = whiten(values, n_components)
        self.runs = np.array([[0, len(values)]]) if runs is None else runs
        most = ar.most_automatic_lags(self.runs) if lags == "auto" else int(lags)
        self.covariances = ar.lagged_covariances(self.white, self.runs, most)
        self.lags = most
        if lags == "auto":
            self.choose_lags(self.whitener)

    def choose_lags(self, components: np.ndarray) -> None:
        """Keep the lags that those sources need. Their mixtures need more than they do."""
        autocovariance = ar.autocovariances(self.covariances, components @ self.dewhitener)
        self.lags = ar.best_lags(autocovariance, self.white.shape[1])
        vars(self).pop("_series", None)

    def solve(
        self,
        rng: np.random.Generator,
        restarts: int = RESTARTS,
        max_iter: int = PILOT_ITER,
        *,
        independent: bool = False,
        tolerance: float = 0.0,
    ) -> Solution:
        """The climb from the best of several starts. Unless `independent`, the first is fixed."""
        m = len(self.white)
        first = random_rotation(m, rng) if independent else np.eye(m)
        if self.lags:
            start = _start_with_memory(self._series, first, rng, restarts)
        else:
            start = find_start(self.white, first, rng, restarts)
        return self.climb(start, max_iter, tolerance)

    @cached_property
    def _series(self) -> WhiteSeries:
        white, lags = self.white, self.lags
        spans, covariances = ar.spans_of(self.runs, lags), self.covariances[: lags + 1]
        if lags and (exact := ar.predictable_directions(white, covariances, spans)).size:
            white = white + exact @ ar.guard_noise(exact.shape[1], white.shape[1])
            covariances = ar.lagged_covariances(white, self.runs, lags)
        return WhiteSeries(white.astype(np.float32) if lags else white, spans, covariances)

    def climb(
        self, start: np.ndarray, max_iter: int = PILOT_ITER, tolerance: float = 0.0
    ) -> Solution:
        """The optimum above that unmixing of the white series."""
        start = start / np.linalg.norm(start, axis=1, keepdims=True)
        point, steps, converged = maximise_likelihood(self._series, start, max_iter, tolerance)
        mixing = self.dewhitener @ np.linalg.inv(point.unmixing)
        order, factors = identifying_order(mixing, (point.unmixing @ self.white).T)
        components = factors[:, None] * point.unmixing[order] @ self.whitener
        return Solution(
            mixing[:, order] / factors, components, point.filters[order], steps, converged
        )


def _start_with_memory(
    series: WhiteSeries, first: np.ndarray, rng: np.random.Generator, restarts: int
) -> np.ndarray:
    """The better of two searches for non-Gaussian directions: in the rows and in their innovations.

    One filter for all the series leaves their mixing as it is, and brings out the shapes of the
    innovations, by which sources with like spectra are told apart. But it erases a steady rhythm.
    """
    autocovariance = ar.autocovariances(series.covariances, np.eye(len(first)))
    filtered = ar.common_innovations(series.white, autocovariance, series.spans)[0].astype(float)
    whitener = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(filtered))))
    start = find_start(whitener @ filtered, first, rng, restarts) @ whitener
    start /= np.linalg.norm(start, axis=1, keepdims=True)

    def start_cost(unmixing: np.ndarray) -> float:
        own = ar.yule_walker(ar.autocovariances(series.covariances, unmixing))[0]
        return cost(unmixing.astype(np.float32) @ series.white, own, series.spans)

    return min(start, fixed_point(series.white, first), key=start_cost)


def cost(sources: np.ndarray, filters: np.ndarray, spans: np.ndarray) -> float:
    """Minus a row's log-likelihood, with the guard's penalty on the filters. It compares
    unit-variance `sources` (source, row) that span the same space."""
    z = ar.innovations(sources, filters.astype(sources.dtype), spans)
    sd = z.std(axis=1)
    guard = 0.5 * ar.GUARD * ((filters / sd[:, None]) ** 2).sum()
    shapes = sum(TabulatedDensity(series).cost for series in z / sd[:, None])
    volume = 0.5 * np.linalg.slogdet(np.atleast_2d(np.cov(sources))).logabsdet
    return float(shapes + guard + np.log(sd).sum() - volume)
