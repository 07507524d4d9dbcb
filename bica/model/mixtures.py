"""Each source's Gaussian mixture: where its knots go, and its moments."""

from typing import Any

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


def mixture_moments(theta: Any, knots: Any, variances: Any) -> tuple[Any, Any]:
    """The mean and sd of Gaussian mixtures along the last axis, in NumPy or PyTensor."""
    mean = (theta * knots).sum(axis=-1)
    return mean, ((theta * (knots**2 + variances)).sum(axis=-1) - mean**2) ** 0.5


def standardized(theta: Any, knots: Any, bandwidth: Any, smoothing: Any) -> tuple[Any, ...]:
    """The smoothed mixtures' knots and bandwidths at mean 0 and variance 1, then their former
    means and sds; in NumPy or PyTensor."""
    variances = bandwidth**2 + smoothing[..., None]
    location, spread = mixture_moments(theta, knots, variances)
    unit = spread[..., None]
    return (knots - location[..., None]) / unit, variances**0.5 / unit, location, spread
