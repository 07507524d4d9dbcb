"""Expectation propagation for the sources of rows, under one draw.

Each source's mixture density is replaced by a Gaussian site exp(-tau s^2 / 2 + nu s). A source's
cavity is what the row and the other sites say about it. It is written about the current mean,

    exp(-precision (s - mean)^2 / 2 + slope (s - mean)),

which stays accurate from no noise (huge precision) to no data (zero precision). The cavity times
the true density is the tilted distribution, itself a mixture of Gaussians. Rows are solved side
by side, in lanes, so that tilting vectorises. No lane affects another.
"""

import math
from typing import Any

import numpy as np

from bica.compiling import cached_kernel
from bica.densities.cubics import fast_exp

TOLERANCE = 0.01  # a site is left alone if it would move its marginal by less, in sds
UNDAMPED_SWEEPS = 3
MAX_SWEEPS = 30
NEGLIGIBLE_LOG_WEIGHT = -18.0
FLATTEST_SITE = 0.02  # a precision that is small beside the sources' unit variance
TORN_RATIO = 1.3  # of a tilted variance to the variance under a N(0, 1) source
MAX_SOURCES_TO_SPLIT = 6
LANES = 64

kernel: Any = cached_kernel(nogil=True, error_model="numpy")


@kernel
def tilt(kernels: np.ndarray, cavities: np.ndarray, count: int) -> None:
    """Multiply the density in each of the first `count` lanes by its cavity.

    `kernels` (knot, 4, LANES) starts with (log weight, knot, variance), which become (weight
    times t, centre less the mean, variance). `cavities` (7, LANES) starts with (mean, precision,
    slope). It is given p and t, where the product's integral is t exp(p), then the tilted shift
    and variance.
    """
    # With the shapes constant, LLVM knows that the rows do not overlap, and vectorises each loop.
    kernels, cavities = kernels.reshape(len(kernels), 4, LANES), cavities.reshape(7, LANES)
    for lane in range(count):
        cavities[3, lane] = -np.inf
        cavities[4, lane] = cavities[5, lane] = cavities[6, lane] = 0.0
    for k in range(len(kernels)):
        for lane in range(count):
            gap, variance = kernels[k, 1, lane] - cavities[0, lane], kernels[k, 2, lane]
            precision, slope, peak = cavities[1, lane], cavities[2, lane], cavities[3, lane]
            shrink = 1.0 / (1.0 + precision * variance)
            exponent = slope * (slope * variance + 2.0 * gap) - precision * gap * gap
            kernels[k, 0, lane] = height = kernels[k, 0, lane] + 0.5 * shrink * exponent
            kernels[k, 1, lane] = shrink * (gap + slope * variance)
            kernels[k, 2, lane], kernels[k, 3, lane] = shrink * variance, shrink
            cavities[3, lane] = height if height > peak else peak
    for k in range(len(kernels)):
        for lane in range(count):
            log_weight = np.float32(kernels[k, 0, lane] - cavities[3, lane])
            weight = fast_exp(log_weight) * np.sqrt(np.float32(kernels[k, 3, lane]))
            kernels[k, 0, lane] = weight = weight * np.float32(log_weight > NEGLIGIBLE_LOG_WEIGHT)
            cavities[4, lane] += weight
            cavities[5, lane] += weight * kernels[k, 1, lane]
    for lane in range(count):
        cavities[5, lane] /= cavities[4, lane]
    for k in range(len(kernels)):
        for lane in range(count):
            gap = kernels[k, 1, lane] - cavities[5, lane]
            cavities[6, lane] += kernels[k, 0, lane] * (kernels[k, 2, lane] + gap * gap)
    for lane in range(count):
        cavities[6, lane] /= cavities[4, lane]


@kernel
def load_density(density: np.ndarray, kernels: np.ndarray, count: int) -> None:
    """Give the first `count` lanes of `tilt`'s kernels one density, (3, knot)."""
    for k in range(len(kernels)):
        for part in range(3):
            value = density[part, k]
            for lane in range(count):
                kernels[k, part, lane] = value


@kernel
def solve_rows(
    densities: np.ndarray,
    states: np.ndarray,
    pinned: int,
    labels: np.ndarray,
    log_evidence: np.ndarray,
    torn: np.ndarray,
) -> None:
    """Expectation propagation for a few rows, from their moments under N(0, 1) sources.

    A state starts with the rows (covariance..., mean). It ends as (covariance..., mean, precision,
    slope, tau, nu, p, t, first mean), with p and t as in `tilt`. Source `pinned`, unless that is
    -1, has only the kernel that `labels` names. `log_evidence` is given each row's, less the
    start's half log determinant and its log likelihood at its mean; and `torn` the source that is
    most torn between modes, or -1.
    """
    count, (m, _, n_knots) = len(states), densities.shape
    kernels, cavities = np.empty((n_knots, 4, LANES)), np.empty((7, LANES))
    active, settled, column = np.arange(count), np.zeros(count, np.int64), np.empty(m)
    worst = np.full(count, TORN_RATIO)
    for row in range(count):
        log_evidence[row], torn[row] = 0.0, -1
        for j in range(m):
            states[row, m + 3, j], states[row, m + 4, j] = 1.0, 0.0
            states[row, m + 7, j] = states[row, m, j]
    visits = 0
    while count:
        sweep, j = divmod(visits, m)
        visits += 1
        load_density(densities[j], kernels, count)
        for lane in range(count):
            row = active[lane]
            mean, tau = states[row, m, j], states[row, m + 3, j]
            cavities[0, lane], cavities[1, lane] = mean, max(1.0 / states[row, j, j] - tau, 0.0)
            cavities[2, lane] = tau * mean - states[row, m + 4, j]
            for part in range(3 if j == pinned else 0):
                kernels[0, part, lane] = densities[j, part, labels[row]]
        tilt(kernels[: 1 if j == pinned else n_knots], cavities, count)

        left = 0
        for lane in range(count):
            row = active[lane]
            precision, slope, variance = cavities[1, lane], cavities[2, lane], states[row, j, j]
            states[row, m + 1, j], states[row, m + 2, j] = precision, slope
            states[row, m + 5, j], states[row, m + 6, j] = cavities[3, lane], cavities[4, lane]
            shift, target = cavities[5, lane], cavities[6, lane]
            if target * (precision + 1.0) > worst[row]:
                torn[row], worst[row] = j, target * (precision + 1.0)

            # A site keeps a positive precision, so every cavity is a proper density.
            target = min(target, 1.0 / (precision + FLATTEST_SITE))
            widens = abs(target - variance) >= 2 * TOLERANCE * variance
            settled[row] += 1
            if (widens or shift * shift >= TOLERANCE**2 * variance) and sweep < MAX_SWEEPS:
                # Ever shorter steps bring a row that swings between modes to rest.
                step = min(1.0, UNDAMPED_SWEEPS / (sweep + 1.0))
                shift, growth = step * shift, step * (target - variance) * widens
                tau = states[row, m + 3, j] + 1.0 / (variance + growth) - 1.0 / variance
                nu = tau * (states[row, m, j] + shift) - (slope - precision * shift)
                states[row, m + 3, j], states[row, m + 4, j], settled[row] = tau, nu, 0
                log_evidence[row] += 0.5 * math.log1p(growth / variance) if widens else 0.0
                inverse = 1.0 / variance
                for k in range(m):
                    column[k] = states[row, j, k] * inverse
                    states[row, m, k] += shift * column[k]
                for k in range(m if widens else 0):
                    scale = growth * column[k]
                    for i in range(m):
                        states[row, k, i] += scale * column[i]
            if settled[row] < m:
                active[left], left = row, left + 1
        count = left

    for row in range(len(states)):
        for j in range(m):
            first = states[row, m + 7, j]
            log_evidence[row] += 0.5 * (states[row, m, j] - first) * (first + states[row, m + 2, j])
            log_evidence[row] += states[row, m + 5, j]
            log_evidence[row] += math.log(states[row, m + 6, j] / math.sqrt(states[row, j, j]))


@kernel
def _start(state: np.ndarray, covariance: np.ndarray, mean: np.ndarray) -> None:
    for j in range(len(mean)):
        state[len(mean), j] = mean[j]
        for k in range(len(mean)):
            state[j, k] = covariance[j, k]


@kernel
def propagate(
    densities: np.ndarray, covariances: np.ndarray, pattern: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's state, posterior mean and log evidence; see `solve_rows`.

    Under N(0, 1) sources a row has the mean in `starts`, and its pattern's covariance.
    One Gaussian describes several modes badly. With few sources, a torn row is solved again for
    each label of its most torn source, which is exact when there are two.
    """
    count, m = starts.shape
    states, means, log_evidence = np.empty((count, m + 8, m)), np.empty((count, m)), np.empty(count)
    torn, labels, nobody = np.empty(count, np.int64), np.empty(LANES, np.int64), np.int64(-1)
    for first in range(0, count, LANES):
        last = min(first + LANES, count)
        for row in range(first, last):
            _start(states[row], covariances[pattern[row]], starts[row])
        batch = slice(first, last)
        solve_rows(densities, states[batch], nobody, labels, log_evidence[batch], torn[batch])

    branches, parts, unused = np.empty((LANES, m + 8, m)), np.empty(LANES), labels.copy()
    for row in range(count):
        for j in range(m):
            means[row, j] = states[row, m, j]
        if torn[row] < 0 or m > MAX_SOURCES_TO_SPLIT:
            continue
        log_total, lanes = -np.inf, 0
        for label in range(densities.shape[2]):
            if densities[torn[row], 0, label] >= NEGLIGIBLE_LOG_WEIGHT:
                _start(branches[lanes], covariances[pattern[row]], starts[row])
                labels[lanes], lanes = label, lanes + 1
            if lanes < LANES and label < densities.shape[2] - 1:
                continue
            solve_rows(densities, branches[:lanes], torn[row], labels, parts, unused)
            for lane in range(lanes):
                log_total = np.logaddexp(log_total, parts[lane])
                share = math.exp(parts[lane] - log_total)
                for j in range(m):
                    means[row, j] += share * (branches[lane, m, j] - means[row, j])
            lanes = 0
        log_evidence[row] = log_total
    return states, means, log_evidence
