"""Intervals from the tilted mixtures that expectation propagation leaves."""

import math

import numpy as np
from scipy.special import ndtr

from bica.posterior.noisy.propagation import LANES, kernel, tilt

CDF_REACH, CDF_STEPS = 9.0, 128
NORMAL_CDF = ndtr(np.arange(-CDF_REACH * CDF_STEPS, CDF_REACH * CDF_STEPS + 2) / CDF_STEPS)


@kernel
def lower_quantile(mixture: np.ndarray, size: int, tail: float, guess: float) -> float:
    """A quantile of a standardised mixture with the rows (weight, centre, 1 / sd).

    Newton's method, inside a bracket that starts from Cantelli's inequality.
    """
    low, high, point = -1.0 / math.sqrt(tail), 1.0, guess
    for _ in range(60):
        excess, density = -tail, 0.0
        for k in range(size):
            z = min(max((point - mixture[1, k]) * mixture[2, k], -CDF_REACH), CDF_REACH)
            position = (z + CDF_REACH) * CDF_STEPS
            cell = int(position)
            rise = NORMAL_CDF[cell + 1] - NORMAL_CDF[cell]
            excess += mixture[0, k] * (NORMAL_CDF[cell] + rise * (position - cell))
            density += mixture[0, k] * rise * mixture[2, k]
        if excess > 0.0:
            high = point
        else:
            low = point
        point -= excess / (density * CDF_STEPS)
        if not low <= point <= high:
            point = 0.5 * (low + high)
        elif abs(excess) < 1e-3 * tail:
            break
    return point


@kernel
def mixture_intervals(
    densities: np.ndarray,
    sources: np.ndarray,
    terms: np.ndarray,
    tail: float,
    normal_quantile: float,
    bounds: np.ndarray,
) -> None:
    """Fill `bounds` (2, cells) with equal-tailed intervals, pooling the draws.

    Under a draw, a cell is centre + gain (s - mean) + N(0, rest), where s has the tilted
    distribution of source `sources[draw, cell]`. `terms[draw, :, cell]` holds
    (centre, gain, rest, mean, precision, slope).
    """
    n_draws, n_cells = sources.shape
    n_knots = densities.shape[3]
    kernels, cavities = np.empty((n_knots, 4, LANES)), np.empty((7, LANES))
    mixtures, sizes = np.empty((LANES, 3, n_draws * n_knots)), np.empty(LANES, np.int64)
    for first in range(0, n_cells, LANES):
        count = min(LANES, n_cells - first)
        sizes[:] = 0
        for draw in range(n_draws):
            for lane in range(count):
                source = sources[draw, first + lane]
                for part in range(3):
                    cavities[part, lane] = terms[draw, 3 + part, first + lane]
                    for k in range(n_knots):
                        kernels[k, part, lane] = densities[draw, source, part, k]
            tilt(kernels, cavities, count)
            for lane in range(count):
                centre, gain = terms[draw, 0, first + lane], terms[draw, 1, first + lane]
                rest, total = terms[draw, 2, first + lane] + 1e-300, cavities[4, lane]
                for k in range(n_knots):
                    if kernels[k, 0, lane] > 1e-4 * tail * total:
                        mixtures[lane, 0, sizes[lane]] = kernels[k, 0, lane] / (total * n_draws)
                        mixtures[lane, 1, sizes[lane]] = centre + gain * kernels[k, 1, lane]
                        mixtures[lane, 2, sizes[lane]] = rest + gain**2 * kernels[k, 2, lane]
                        sizes[lane] += 1
        for lane in range(count):
            ends = _interval(mixtures[lane], sizes[lane], tail, normal_quantile)
            bounds[0, first + lane], bounds[1, first + lane] = ends


@kernel
def _interval(mixture: np.ndarray, size: int, tail: float, guess: float) -> tuple[float, float]:
    """`mixture` has the rows (weight, centre, variance), and is overwritten."""
    origin, centre, variance = mixture[1, 0], 0.0, 1e-300
    for k in range(size):
        centre += mixture[0, k] * (mixture[1, k] - origin)
    centre += origin
    for k in range(size):
        variance += mixture[0, k] * (mixture[2, k] + (mixture[1, k] - centre) ** 2)
    sd = math.sqrt(variance)
    for k in range(size):
        mixture[1, k] = (mixture[1, k] - centre) / sd
        mixture[2, k] = sd / math.sqrt(mixture[2, k])
    lower = centre + sd * lower_quantile(mixture, size, tail, guess)
    for k in range(size):
        mixture[1, k] = -mixture[1, k]
    return lower, centre - sd * lower_quantile(mixture, size, tail, guess)
