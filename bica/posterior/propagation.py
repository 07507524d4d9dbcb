"""Numba kernels for one row's sources under one draw: expectation propagation and quantiles.

Each source's mixture density is replaced by a Gaussian site exp(-tau s^2 / 2 + nu s). A source's
cavity is what the row and the other sites say about it. It is written about the current mean,

    exp(-precision (s - mean)^2 / 2 + slope (s - mean)),

which stays accurate from no noise (huge precision) to no data (zero precision). The cavity times
the true density is the tilted distribution, itself a mixture of Gaussians.
"""

import math

import numba
import numpy as np
from scipy.special import ndtr

TOLERANCE = 0.01  # a site is left alone if it would move its marginal by less, in sds
UNDAMPED_SWEEPS = 3
MAX_SWEEPS = 30
NEGLIGIBLE_LOG_WEIGHT = -18.0
FLATTEST_SITE = 0.02  # a precision that is small beside the sources' unit variance
TORN_RATIO = 1.3  # of a tilted variance to the variance under a N(0, 1) source
MAX_SOURCES_TO_SPLIT = 6

CDF_REACH, CDF_STEPS = 9.0, 128
NORMAL_CDF = ndtr(np.arange(-CDF_REACH * CDF_STEPS, CDF_REACH * CDF_STEPS + 2) / CDF_STEPS)

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")


@kernel
def tilt(
    density: np.ndarray, mean: float, precision: float, slope: float, tilted: np.ndarray
) -> float:
    """Multiply a density by a cavity, and return the log of the product's integral.

    `density` has the rows (log weight, knot, variance). `tilted` is given the rows
    (weight, centre less `mean`, variance).
    """
    n_knots = density.shape[1]
    largest = -np.inf
    for k in range(n_knots):
        gap, variance = density[1, k] - mean, density[2, k]
        shrink = 1.0 / (1.0 + precision * variance)
        exponent = slope * (slope * variance + 2.0 * gap) - precision * gap * gap
        tilted[0, k] = density[0, k] + 0.5 * shrink * exponent
        tilted[1, k] = shrink * (gap + slope * variance)
        tilted[2, k] = shrink * variance
        if tilted[0, k] > largest:
            largest = tilted[0, k]
    total = 0.0
    for k in range(n_knots):
        log_weight = tilted[0, k] - largest
        tilted[0, k] = 0.0
        if log_weight > NEGLIGIBLE_LOG_WEIGHT:
            tilted[0, k] = math.exp(log_weight) * math.sqrt(tilted[2, k] / density[2, k])
            total += tilted[0, k]
    for k in range(n_knots):
        tilted[0, k] /= total
    return largest + math.log(total)


@kernel
def solve_row(
    densities: np.ndarray, start: np.ndarray, state: np.ndarray, work: np.ndarray
) -> tuple[float, int]:
    """Expectation propagation for one row, starting from its moments under N(0, 1) sources.

    `start` has the rows (covariance..., mean). `state` is given (covariance..., mean, precision,
    slope, tau, nu, log Z, scratch), where Z is a source's tilted integral. Returns the log
    evidence, less the start's half log determinant and its log likelihood at its mean; and the
    source that is most torn between modes, or -1.
    """
    m = len(densities)
    mean, precisions, slopes = state[m], state[m + 1], state[m + 2]
    tau, nu, log_integrals, column = state[m + 3], state[m + 4], state[m + 5], state[m + 6]
    for j in range(m + 1):
        for k in range(m):
            state[j, k] = start[j, k]
    for j in range(m):
        tau[j], nu[j] = 1.0, 0.0
    log_evidence, torn, worst = 0.0, -1, TORN_RATIO
    sweep, j, settled = 0, -1, 0
    while settled < m:
        j, settled = j + 1, settled + 1
        if j == m:
            j, sweep = 0, sweep + 1
        variance = state[j, j]
        precision, slope = max(1.0 / variance - tau[j], 0.0), tau[j] * mean[j] - nu[j]
        precisions[j], slopes[j] = precision, slope
        log_integrals[j] = tilt(densities[j], mean[j], precision, slope, work)
        shift, target = 0.0, 0.0
        for k in range(work.shape[1]):
            shift += work[0, k] * work[1, k]
        for k in range(work.shape[1]):
            target += work[0, k] * (work[2, k] + (work[1, k] - shift) ** 2)
        if target * (precision + 1.0) > worst:
            torn, worst = j, target * (precision + 1.0)

        # A site keeps a positive precision, so every cavity is a proper density.
        target = min(target, 1.0 / (precision + FLATTEST_SITE))
        change = max(abs(shift) / math.sqrt(variance), 0.5 * abs(target / variance - 1.0))
        if change < TOLERANCE or sweep >= MAX_SWEEPS:
            continue
        settled = 0

        # Ever shorter steps bring a row that swings between modes to rest.
        step = min(1.0, UNDAMPED_SWEEPS / (sweep + 1.0))
        shift, target = step * shift, variance + step * (target - variance)
        tau[j] += 1.0 / target - 1.0 / variance
        nu[j] = tau[j] * (mean[j] + shift) - (slope - precision * shift)
        log_evidence += 0.5 * math.log(target / variance)
        for k in range(m):
            column[k] = state[j, k] / variance
            mean[k] += shift * column[k]
        for k in range(m):
            scale, line = (target - variance) * column[k], state[k]
            for i in range(m):
                line[i] += scale * column[i]
    for j in range(m):
        move = mean[j] - start[m, j]
        log_evidence += log_integrals[j] - 0.5 * math.log(state[j, j])
        log_evidence += 0.5 * move * (start[m, j] + slopes[j])
    return log_evidence, torn


@kernel
def propagate(
    densities: np.ndarray,
    starts: np.ndarray,
    states: np.ndarray,
    means: np.ndarray,
    log_evidence: np.ndarray,
) -> None:
    """Fill in each row's state, posterior mean and log evidence; see `solve_row`.

    One Gaussian describes several modes badly. With few sources, a torn row is solved again for
    each label of its most torn source, which is exact when there are two.
    """
    m, _, n_knots = densities.shape
    work, branch, labelled = np.empty((3, n_knots)), np.empty((m + 7, m)), densities.copy()
    for row in range(len(starts)):
        log_evidence[row], torn = solve_row(densities, starts[row], states[row], work)
        for j in range(m):
            means[row, j] = states[row, m, j]
        if torn < 0 or m > MAX_SOURCES_TO_SPLIT:
            continue
        log_total = -np.inf
        for label in range(n_knots):
            if densities[torn, 0, label] < NEGLIGIBLE_LOG_WEIGHT:
                continue
            for k in range(n_knots):
                labelled[torn, 0, k] = densities[torn, 0, k] if k == label else -np.inf
            log_part, _ = solve_row(labelled, starts[row], branch, work)
            log_total = np.logaddexp(log_total, log_part)
            for j in range(m):
                means[row, j] += math.exp(log_part - log_total) * (branch[m, j] - means[row, j])
        for k in range(n_knots):
            labelled[torn, 0, k] = densities[torn, 0, k]
        log_evidence[row] = log_total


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
    tilted, mixture = np.empty((3, n_knots)), np.empty((3, n_draws * n_knots))
    for cell in range(n_cells):
        size, centre, variance = 0, 0.0, 1e-300
        for draw in range(n_draws):
            term = terms[draw, :, cell]
            tilt(densities[draw, sources[draw, cell]], term[3], term[4], term[5], tilted)
            for k in range(n_knots):
                if tilted[0, k] > 1e-4 * tail:
                    mixture[0, size] = tilted[0, k] / n_draws
                    mixture[1, size] = term[0] + term[1] * tilted[1, k]
                    mixture[2, size] = term[2] + term[1] ** 2 * tilted[2, k] + 1e-300
                    size += 1
        origin = mixture[1, 0]
        for k in range(size):
            centre += mixture[0, k] * (mixture[1, k] - origin)
        centre += origin
        for k in range(size):
            variance += mixture[0, k] * (mixture[2, k] + (mixture[1, k] - centre) ** 2)
        sd = math.sqrt(variance)
        for k in range(size):
            mixture[1, k] = (mixture[1, k] - centre) / sd
            mixture[2, k] = sd / math.sqrt(mixture[2, k])
        bounds[0, cell] = centre + sd * lower_quantile(mixture, size, tail, normal_quantile)
        for k in range(size):
            mixture[1, k] = -mixture[1, k]
        bounds[1, cell] = centre - sd * lower_quantile(mixture, size, tail, normal_quantile)
