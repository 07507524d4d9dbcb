"""Where a mixture's kernels sit, and how wide they are."""

import math

import numpy as np


def asinh_knots(
    values: np.ndarray, count: int, spread: float = 2.0
) -> tuple[np.ndarray, np.ndarray]:
    """Knots even in asinh(value / spread) over the values' range, and their bandwidths.

    Gaps are nearly equal within `spread` of zero and grow in proportion beyond it, so that a few
    knots cover a heavy tail. Each bandwidth is half the local gap.
    """
    values = np.asarray(values)
    low, high = math.asinh(values.min() / spread), math.asinh(values.max() / spread)
    step = (high - low) / (count - 1)
    even = low + step * np.arange(count)
    return spread * np.sinh(even), spread * np.cosh(even) * step / 2


def smooth_asinh_knots(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The knots of `asinh_knots`, with bandwidths of two thirds of the local gap.

    Under half a gap a flat density ripples by 1.4%, and its score far more; here by 0.03%.
    """
    knots, bandwidths = asinh_knots(values, count)
    return knots, bandwidths * 4 / 3


def even_knots(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced knots over the values' range, with bandwidths of two thirds of the gap."""
    knots, gap = np.linspace(np.min(values), np.max(values), count, retstep=True)
    return knots, np.full(count, 2 * gap / 3)


def nested_knots(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The sieve of Table 3.1: each new knot halves the outermost of the widest gaps."""
    places = [0.0, 1.0]
    while len(places) < count:
        gaps = len(places) - 1
        midpoints = (np.arange(gaps) + 0.5) / gaps
        places.extend(midpoints[np.argsort(-np.abs(midpoints - 0.5), kind="stable")])
    knots = np.min(values) + np.ptp(values) * np.sort(places[:count])
    return knots, even_knots(values, count)[1]


def knot_counts(least: int, most: int) -> np.ndarray:
    """Counts worth comparing. They rise by a fifth, since close large counts fit alike."""
    steps = 1 + int(np.ceil(np.log(most / least) / np.log(1.2)))
    return np.unique(np.geomspace(least, most, steps).round().astype(int))
