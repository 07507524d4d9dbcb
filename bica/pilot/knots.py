"""Where the knots of each source's mixture go, given the pilot's values of that source."""

from typing import Any

import numpy as np

from bica.arguments import check_count
from bica.densities import asinh_knots
from bica.densities.table import fitted_scores
from bica.model.settings import Hyperparameters

# The bandwidth in the densest stretch of knots, over their gap. Learned smoothing adds to it.
# It is narrow because a source is never sharper than it, and sigma would make up the difference.
_LEAST_BANDWIDTH = 0.25
# The closest that knots need be, in units of a source's blur: the inverse root of its Fisher
# information. Closer knots give many sets of weights that fit alike, between which chains stall.
_USEFUL_GAP = 0.55
_FEWEST, _MOST = 12, 20  # enough for three modes, and each knot adds to the cost of a table
_HEAVY = 0.4  # of the variance's standard error; most samples of a Student t(3) pass it
_REACH = 2.5  # times the largest value: about where the largest of ten times the rows lies


def place_knots(
    sources: np.ndarray, hyper: Hyperparameters, rounding: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Each source's knots and bandwidths: the user's, or else covering every row of the pilot.
    `rounding` (source, 1) is the sd of the error that rounded cells leave in each."""
    rows, m = sources.shape
    if hyper.knots is None or np.isscalar(hyper.knots):
        count: Any = hyper.knots
        if count is None:  # Rice's rule for the bins of a histogram
            count = min(max(round(2 * rows ** (1 / 3)), _FEWEST), _MOST)
        check_count("knots", count, 2)
        knots, gaps = np.array([_placed(source, count) for source in sources.T]).swapaxes(0, 1)
        return _with_bandwidth(knots.copy(), gaps, hyper, rounding)
    knots = np.array(hyper.knots, dtype=float, ndmin=2)
    if len(knots) not in (1, m) or knots.shape[1] < 2 or not (np.diff(knots) >= 0).all():
        raise ValueError(f"knots must be a rising row of 2 or more for each of {m} sources.")
    knots = np.broadcast_to(knots, (m, knots.shape[1])).copy()
    return _with_bandwidth(knots, np.gradient(knots, axis=1), hyper, rounding)


def _placed(source: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Knots and their gaps. A heavy tail gets a knot at each end far beyond the rows: a longer
    record would hold larger values, and they would add much to the variance that scales A."""
    largest = np.abs(source).max()
    # It is heavy if one row moves the variance by more than a Gaussian's standard error, and by a
    # good part of its own. The many equal peaks of a heartbeat do not.
    errors = (2 * len(source)) ** 0.5 * source.var(), _HEAVY * np.linalg.norm(source**2)
    if largest**2 < max(errors) or count < _FEWEST:
        return _over_rows(source, count)
    (knots, gaps), far = _over_rows(source, count - 2), _REACH * largest
    return np.r_[-far, knots, far], np.r_[far - largest, gaps, far - largest]


def _over_rows(source: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A smooth source needs fewer distinct knots than `count`, so some are repeated."""
    # A source that is mostly quiet needs its knots crowded towards zero.
    spread = np.clip(3 * np.median(np.abs(source)), 0.02, 2)
    finest = 2 * asinh_knots(source, count, spread)[1].min()
    blur = source.std() / fitted_scores(source).std()
    useful = _USEFUL_GAP * blur * (len(source) / 1000) ** -0.1  # more rows resolve finer detail
    places = int(np.clip(1 + round((count - 1) * finest / useful), 2, count))
    grid, half_gaps = asinh_knots(source, places, spread)
    repeated = np.linspace(1, places - 2, count - places).round().astype(int)
    at = np.sort(np.append(np.arange(places), repeated))
    return grid[at], 2 * half_gaps[at]


def _with_bandwidth(
    knots: np.ndarray, gaps: np.ndarray, hyper: Hyperparameters, rounding: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    if hyper.bandwidth is not None:
        bandwidth = np.broadcast_to(np.asarray(hyper.bandwidth, dtype=float), knots.shape).copy()
    elif hyper.standardize:
        least = gaps.min(axis=1, keepdims=True)
        # Rounded cells cannot show a ripple from knot to knot. Their draws would gather on its
        # crests and hold it there, so the kernels are then wide enough to leave none.
        narrowest = np.clip(rounding, _LEAST_BANDWIDTH * least, least / 2)
        bandwidth = np.sqrt((gaps**2 - least**2) / 4 + narrowest**2)
    else:
        bandwidth = 2 * gaps / 3  # section 5.1.3
    if not (bandwidth > 0).all():
        raise ValueError("bandwidth must be positive, and must be given if knots repeat.")
    return knots, bandwidth
