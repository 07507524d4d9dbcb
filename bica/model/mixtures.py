"""Each source's Gaussian mixture: where its knots go, and its moments."""

from typing import Any, NamedTuple

import numpy as np

from bica.densities import asinh_knots
from bica.model.settings import Hyperparameters

# The bandwidth in the densest stretch of knots, over their gap. Learned smoothing adds to it.
# It is narrow because a source is never sharper than it, and sigma would make up the difference.
_LEAST_BANDWIDTH = 0.25


def place_knots(sources: np.ndarray, hyper: Hyperparameters) -> tuple[np.ndarray, np.ndarray]:
    """Each source's knots and bandwidths: the user's, or else covering every row of the pilot."""
    rows, m = sources.shape
    if np.ndim(hyper.knots) == 0:
        default = np.clip(round(2 * rows ** (1 / 3)), 12, 20)
        count = int(default if hyper.knots is None else hyper.knots)  # type: ignore[arg-type]
        if count < 2:
            raise ValueError(f"A source needs at least 2 knots, not {count}.")
        # A source that is mostly quiet needs its knots crowded towards zero.
        spreads = np.clip(3 * np.median(np.abs(sources), axis=0), 0.02, 2)
        placed = [asinh_knots(s, count, c) for s, c in zip(sources.T, spreads, strict=True)]
        knots = np.array([place for place, _ in placed])
    else:
        knots = np.array(hyper.knots, dtype=float, ndmin=2)
        if len(knots) not in (1, m) or knots.shape[1] < 2 or not (np.diff(knots) > 0).all():
            raise ValueError(f"knots must be a rising row of 2 or more for each of {m} sources.")
        knots = np.broadcast_to(knots, (m, knots.shape[1])).copy()
    if hyper.bandwidth is not None:
        bandwidth = np.asarray(hyper.bandwidth, dtype=float)
        if not (bandwidth > 0).all():
            raise ValueError("bandwidth must be positive.")
        return knots, np.broadcast_to(bandwidth, knots.shape).copy()
    gaps = np.gradient(knots, axis=1)
    if not hyper.standardize:
        return knots, 2 * gaps / 3  # section 5.1.3
    least = gaps.min(axis=1, keepdims=True)
    return knots, np.sqrt((gaps**2 - least**2) / 4 + (_LEAST_BANDWIDTH * least) ** 2)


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


def centred_exp(log_scale: Any) -> Any:
    """Scales (..., block, source) whose geometric mean over the blocks is 1."""
    return np.exp(log_scale - log_scale.mean(axis=-2, keepdims=True))


def _moments(weights: Any, means: Any, variances: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
    mean = (weights * means).sum(axis=axes)
    return mean, ((weights * (means**2 + variances)).sum(axis=axes) - mean**2) ** 0.5
