"""Each source's Gaussian mixture: where its knots go, and its moments."""

from typing import Any, NamedTuple

import numpy as np

from bica.densities import asinh_knots
from bica.densities.table import fitted_scores
from bica.model.settings import Hyperparameters

# The bandwidth in the densest stretch of knots, over their gap. Learned smoothing adds to it.
# It is narrow because a source is never sharper than it, and sigma would make up the difference.
_LEAST_BANDWIDTH = 0.25
# The closest that knots need be, in units of a source's blur: the inverse root of its Fisher
# information. Closer knots give many sets of weights that fit alike, between which chains stall.
_USEFUL_GAP = 0.55
_LEAST_PLACES = 8
# A tail is heavy if one row lies this many sds out, and makes this share of the fourth moment, on
# which the variance's error depends.
_HEAVY_SDS, _HEAVY_SHARE = 6.0, 0.15
_REACH = 2.5  # times the largest value


def place_knots(sources: np.ndarray, hyper: Hyperparameters) -> tuple[np.ndarray, np.ndarray]:
    """Each source's knots and bandwidths: the user's, or else covering every row of the pilot."""
    rows, m = sources.shape
    if hyper.knots is None or np.isscalar(hyper.knots):
        default = np.clip(round(2 * rows ** (1 / 3)), 12, 20)
        count = int(default if hyper.knots is None else hyper.knots)  # type: ignore[arg-type]
        if count < 2:
            raise ValueError(f"A source needs at least 2 knots, not {count}.")
        return _with_bandwidth(*_placed(sources, count), hyper)
    knots = np.array(hyper.knots, dtype=float, ndmin=2)
    if len(knots) not in (1, m) or knots.shape[1] < 2 or not (np.diff(knots) >= 0).all():
        raise ValueError(f"knots must be a rising row of 2 or more for each of {m} sources.")
    knots = np.broadcast_to(knots, (m, knots.shape[1])).copy()
    return _with_bandwidth(knots, np.gradient(knots, axis=1), hyper)


def _placed(sources: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Knots and their gaps. A heavy tail gets a knot at each end far beyond the rows: a longer
    record would hold larger values, and they would add much to the variance that scales A."""
    knots, gaps = np.empty((2, sources.shape[1], count))
    for j, source in enumerate(sources.T):
        largest, fourth = np.abs(source).max(), (source**4).sum()
        heavy = largest > _HEAVY_SDS * source.std() and largest**4 > _HEAVY_SHARE * fourth
        if heavy and count >= _LEAST_PLACES + 2:
            far = _REACH * largest
            inner, inner_gaps = _over_rows(source, count - 2)
            knots[j], gaps[j] = (-far, *inner, far), (0.7 * far, *inner_gaps, 0.7 * far)
        else:
            knots[j], gaps[j] = _over_rows(source, count)
    return knots, gaps


def _over_rows(source: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A smooth source gets fewer places than knots, some with several knots each."""
    # A source that is mostly quiet needs its knots crowded towards zero.
    spread = np.clip(3 * np.median(np.abs(source)), 0.02, 2)
    finest = 2 * asinh_knots(source, count, spread)[1].min()
    blur = source.std() / fitted_scores(source).std()
    useful = _USEFUL_GAP * blur * (len(source) / 1000) ** -0.1
    places = min(max(1 + round((count - 1) * finest / useful), _LEAST_PLACES), count)
    grid, half_gaps = asinh_knots(source, places, spread)
    repeated = np.linspace(1, places - 2, count - places).round().astype(int)
    at = np.sort(np.append(np.arange(places), repeated))
    return grid[at], 2 * half_gaps[at]


def _with_bandwidth(
    knots: np.ndarray, gaps: np.ndarray, hyper: Hyperparameters
) -> tuple[np.ndarray, np.ndarray]:
    if hyper.bandwidth is not None:
        bandwidth = np.broadcast_to(np.asarray(hyper.bandwidth, dtype=float), knots.shape).copy()
    elif hyper.standardize:
        least = gaps.min(axis=1, keepdims=True)
        bandwidth = np.sqrt((gaps**2 - least**2) / 4 + (_LEAST_BANDWIDTH * least) ** 2)
    else:
        bandwidth = 2 * gaps / 3  # section 5.1.3
    if not (bandwidth > 0).all():
        raise ValueError("bandwidth must be positive, and must be given if knots repeat.")
    return knots, bandwidth


class SourceDensities(NamedTuple):
    raw: tuple[Any, Any, Any]  # weights, means and variances, by block if there are blocks
    location: Any  # of each raw source, over all the rows
    spread: Any
    variables: dict[str, Any]  # the model's deterministic variables, for unit-variance sources


def source_densities(
    theta: Any, knots: Any, bandwidth: Any, smoothing: Any, blocks: tuple[Any, ...] | None = None
) -> SourceDensities:
    """The sources' mixtures, in NumPy or PyTensor, with any leading axes.

    `blocks` holds the tilts, the log scales and each block's share of the rows.
    """
    variances = bandwidth**2 + smoothing[..., None]
    raw = (theta, knots, variances)
    location, spread = _moments(*raw, axes=(-1,))
    variables = {"knots": (knots - location[..., None]) / spread[..., None]}
    variables["bandwidth"] = variances**0.5 / spread[..., None]
    if blocks is not None:
        tilt, log_scale, shares = blocks
        weights, scale = theta[..., None, :, :] * np.exp(tilt), centred_exp(log_scale)[..., None]
        weights = weights / weights.sum(axis=-1, keepdims=True)
        raw = (weights, scale * knots, scale**2 * variances[..., None, :, :])
        location, spread = _moments(shares[:, None, None] * weights, *raw[1:], axes=(-3, -1))
        origin, unit = location[..., None, :, None], spread[..., None, :, None]
        variables["block_theta"], variables["block_knots"] = weights, (raw[1] - origin) / unit
        variables["block_bandwidth"] = raw[2] ** 0.5 / unit
    return SourceDensities(raw, location, spread, variables)


def innovation_densities(
    theta: Any, knots: Any, bandwidth: Any, scale: Any, blocks: tuple[Any, ...] | None = None
) -> dict[str, Any]:
    """The deterministic variables of the model with memory, in NumPy or PyTensor: the mixtures of
    the innovations of unit-variance sources. The arguments are as in `source_densities`."""
    variables = {"knots": scale[..., None] * knots, "bandwidth": scale[..., None] * bandwidth}
    if blocks is not None:
        weights, means, variances = source_densities(theta, knots, bandwidth, 0 * scale, blocks).raw
        unit = scale[..., None, :, None]
        variables |= {"block_theta": weights, "block_knots": unit * means}
        variables["block_bandwidth"] = unit * variances**0.5
    return variables


def centred_exp(log_scale: Any) -> Any:
    """Scales (..., block, source) whose geometric mean over the blocks is 1."""
    return np.exp(log_scale - log_scale.mean(axis=-2, keepdims=True))


def _moments(weights: Any, means: Any, variances: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
    mean = (weights * means).sum(axis=axes)
    return mean, ((weights * (means**2 + variances)).sum(axis=axes) - mean**2) ** 0.5
