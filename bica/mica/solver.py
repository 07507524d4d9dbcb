"""The climb of MICA's likelihood, in the unmixing matrix and the source densities by turns.

With white data y, sources s = W y and their standardised innovations z_j = (filter_j s_j) / sd_j,
the loss is -log|det W| + sum_j (log sd_j - mean log f_j(z_j)). With no lags, z is s. A step is
W <- (I + E) W and a change in the filters, after which rows return to unit length, so sources keep
unit variance. For independent sources the Hessian is block-diagonal, with a 2 x 2 block for each
pair and one for each filter.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bica import autoregression as ar
from bica.densities.table import TabulatedDensity
from bica.lbfgs import LBFGS, solve_pairs

# A climb ends when no pair of sources has a Newton step above this many standard errors.
_TOLERANCES = (1.0, 0.3, 0.03)
_LEAST_CURVATURE = 0.02  # a pair of Gaussian sources has none, and would get an endless step


class WhiteSeries(NamedTuple):
    """White data, with what is needed to filter it."""

    white: np.ndarray  # (sources, rows)
    spans: np.ndarray
    covariances: np.ndarray  # (lags + 1, sources, sources)


class Point(NamedTuple):
    unmixing: np.ndarray
    filters: np.ndarray
    sources: np.ndarray
    innovations: np.ndarray  # standardised
    sd: np.ndarray  # of the innovations before that


def locate(series: WhiteSeries, unmixing: np.ndarray, filters: np.ndarray) -> Point:
    kind = series.white.dtype
    sources = unmixing.astype(kind) @ series.white
    if not filters.size:
        return Point(unmixing, filters, sources, sources, np.ones(len(sources)))
    z = ar.innovations(sources, filters.astype(kind), series.spans)
    sd = np.sqrt([source @ source / len(source) for source in z])
    z /= sd[:, None]
    return Point(unmixing, filters, sources, z, sd.astype(float))


def maximise_likelihood(
    series: WhiteSeries, unmixing: np.ndarray, max_iter: int, tolerance: float = 0.0
) -> tuple[Point, int, bool]:
    """The optimum above `unmixing`, the steps taken, and whether it converged."""
    filters = ar.yule_walker(ar.autocovariances(series.covariances, unmixing))[0]
    point, steps = locate(series, unmixing, filters), 0
    # Knots are chosen afresh as the sources sharpen, but held during each climb, because a loss
    # that kept moving would never settle.
    for goal in np.maximum(_TOLERANCES, tolerance):
        point, taken, converged = _climb(series, point, goal, max_iter - steps)
        steps += taken
        if not taken and goal <= tolerance:  # another round would start and end at this point
            break
    return point, steps, converged


def _climb(
    series: WhiteSeries, point: Point, tolerance: float, most: int
) -> tuple[Point, int, bool]:
    densities = [TabulatedDensity(z) for z in point.innovations]
    ridge = (ar.GUARD / point.sd**2)[:, None]
    scores, m = np.empty_like(point.innovations), len(ridge)

    def loss(point: Point) -> float:
        """Up to a constant. Writes each innovation's -f'/f into `scores`."""
        total = sum(map(TabulatedDensity.loss, densities, point.innovations, scores, strict=True))
        total += np.log(point.sd).sum() + 0.5 * (ridge * point.filters**2).sum()
        return total - np.linalg.slogdet(point.unmixing).logabsdet

    lbfgs = LBFGS()
    step = previous = np.zeros((m, m + point.filters.shape[1]))
    for taken in range(most + 1):
        current = loss(point)
        newton = _newton(series, point, scores, ridge)
        gradient = _gradient(series, point, scores, ridge)
        decrement = (gradient * newton(gradient))[:, :m]
        if scores.shape[1] * (decrement + decrement.T).max() < tolerance**2 and (taken or m > 1):
            return point, taken, True
        if taken == most:
            break
        lbfgs.remember(step, gradient - previous)
        step, previous = lbfgs.step(gradient, newton), gradient
        step /= max(1.0, 2 * np.abs(step).max())
        for _ in range(20):
            unmixing = point.unmixing + step[:, :m] @ point.unmixing
            unmixing /= np.linalg.norm(unmixing, axis=1, keepdims=True)
            if loss(trial := locate(series, unmixing, point.filters + step[:, m:])) < current:
                point = trial
                break
            step /= 2
        else:
            # No descent that way. Stay, and try the plain Newton step unless that was it.
            if not lbfgs.history:
                return point, taken, m == 1
            lbfgs.history.clear()
            step = np.zeros_like(step)
        for density, z in zip(densities, point.innovations, strict=True):
            density.update(z)
    return point, taken, False


def _gradient(
    series: WhiteSeries, point: Point, scores: np.ndarray, ridge: np.ndarray
) -> np.ndarray:
    """The loss's gradient in E and the filters, side by side."""
    z, kind = point.innovations, scores.dtype
    rows = z.shape[1]
    for score, source, sd in zip(scores, z, point.sd, strict=True):
        score -= (score @ source / rows - 1) * source  # from standardising the innovations
        score /= kind.type(sd * rows)
    d_filters = point.filters
    if d_filters.size:
        scores, d_filters = ar.pull_back(
            scores, point.sources, point.filters.astype(kind), series.spans
        )
    d_unmixing = scores @ point.sources.T
    np.fill_diagonal(d_unmixing, 0)
    return np.hstack([d_unmixing, d_filters + ridge * point.filters])


def _newton(
    series: WhiteSeries, point: Point, scores: np.ndarray, ridge: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """The solver for the Hessian of independent sources.

    A pair's is [[h_ij, 1], [1, h_ji]], raised here to make it positive definite. h_ij is the
    Fisher information of source i's innovations times the variance of source j after i's filter.
    """
    m = len(scores)
    information = np.array([score @ score / len(score) for score in scores]) / point.sd**2
    lagged = ar.toeplitz(ar.autocovariances(series.covariances, point.unmixing))
    taps = np.column_stack([np.ones(m), -point.filters])
    h = information[:, None] * ((taps @ lagged) * taps).sum(axis=2).T
    least = (h + h.T - np.sqrt((h - h.T) ** 2 + 4)) / 2
    h += np.maximum(_LEAST_CURVATURE - least, 0)
    by_filter = information[:, None, None] * lagged[:, 1:, 1:]
    inverse = np.linalg.inv(by_filter + ridge[:, None] * np.eye(by_filter.shape[1]))

    def solve(gradient: np.ndarray) -> np.ndarray:
        pairs = solve_pairs(h, 1.0, gradient[:, :m])
        return np.hstack([pairs, (inverse @ gradient[:, m:, None])[:, :, 0]])

    return solve
