"""Joint draws of each row's sources, by sampling the kernel that each source came from.

Given those labels the sources are Gaussian. A pass over the sources draws each label in turn, with
the later sources still taken as N(0, 1). Its importance weight is known, so choosing by weight
between fresh passes and the row's last labels leaves their exact law invariant (conditional
importance resampling), and jumps between modes. Gibbs updates follow.
"""

import math
from collections.abc import Iterator

import numpy as np

from bica.posterior.noisy.conditional import Draws, PatternedRows, gaussian_start
from bica.posterior.noisy.propagation import LANES, kernel, load_density, tilt

_FRESH_PASSES = 2  # for each draw
_BURN_IN = 10  # rounds, under the first draw


def joint_draws(
    draws: Draws, rows: PatternedRows, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """The sources (rows, sources) under each draw in turn."""
    labels = np.full((len(rows.values), draws.mixing.shape[1]), -1)
    for d in range(len(draws)):
        start, root, _ = gaussian_start(draw := draws[d], rows)
        gaussian = np.concatenate([(root @ root.mT)[rows.pattern], start[:, None]], axis=1)
        for _ in range(1 if d else _BURN_IN):
            states = _relabel(draw.densities, gaussian, labels, rng)
        covariance, mean = states[:, :-3], states[:, -3]
        root = np.linalg.cholesky(covariance * (1 + 1e-12 * np.eye(mean.shape[1])))
        yield mean + np.matvec(root, rng.standard_normal(mean.shape))


@kernel
def _relabel(
    densities: np.ndarray, gaussian: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Update `labels`, where -1 is none yet. Each row of `gaussian` is (covariance..., mean) under
    N(0, 1) sources, and of the result (covariance..., mean, tau, nu) under the labels' kernels."""
    count, m = labels.shape
    states = np.empty((count, m + 3, m))
    for first in range(0, count, LANES):
        kept, chosen = states[first : first + LANES], labels[first : first + LANES]
        trial, totals = np.empty_like(kept), np.full(len(kept), -np.inf)
        for attempt in range(int(chosen[0, 0] < 0), 1 + _FRESH_PASSES):
            proposed, log_weights = chosen.copy(), np.zeros(len(kept))
            for row in range(len(kept)):
                for j in range(m):
                    trial[row, m + 1, j], trial[row, m + 2, j] = 1.0, 0.0
                    for k in range(m + 1):
                        trial[row, k, j] = gaussian[first + row, k, j]
            for j in range(m):
                _visit(densities, trial, proposed, j, attempt > 0, log_weights, rng)
            for row in range(len(kept)):
                totals[row] = np.logaddexp(totals[row], log_weights[row])
                if rng.random() <= math.exp(log_weights[row] - totals[row]):
                    for j in range(m):
                        chosen[row, j] = proposed[row, j]
                        for k in range(m + 3):
                            kept[row, k, j] = trial[row, k, j]
        for j in range(m):
            _visit(densities, kept, chosen, j, True, totals, rng)
    return states


@kernel
def _visit(
    densities: np.ndarray,
    states: np.ndarray,
    labels: np.ndarray,
    j: int,
    redraw: bool,
    log_weights: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Put a kernel in the place of source j's Gaussian site: its label's, or one that is drawn
    given the other sites. Adds the log odds of the source's density over an N(0, 1) site."""
    count, (m, _, knots) = len(states), densities.shape
    kernels, cavities, column = np.empty((knots, 4, LANES)), np.empty((7, LANES)), np.empty(m)
    for row in range(count):
        mean, tau = states[row, m, j], states[row, m + 1, j]
        cavities[0, row], cavities[1, row] = mean, max(1 / states[row, j, j] - tau, 0.0)
        cavities[2, row] = tau * mean - states[row, m + 2, j]
    load_density(densities[j], kernels, count)
    tilt(kernels, cavities, count)
    for row in range(count):
        mean, variance, total = states[row, m, j], states[row, j, j], cavities[4, row]
        log_weights[row] += cavities[3, row] + math.log(total / math.sqrt(variance)) + mean**2 / 2
        if redraw:
            left, label = (1 - rng.random()) * total, 0
            for k in range(knots - 1):  # without a branch, which would often be guessed wrongly
                left -= kernels[k, 0, row]
                label += left > 0
            labels[row, j] = label
        label = labels[row, j]
        states[row, m + 1, j] = 1 / densities[j, 2, label]
        states[row, m + 2, j] = densities[j, 1, label] / densities[j, 2, label]
        for k in range(m):
            column[k] = states[row, j, k] / variance
        growth = kernels[label, 2, row] - variance
        for k in range(m + 1):  # the covariance, and then the mean
            factor = growth * column[k] if k < m else kernels[label, 1, row]
            for i in range(m):
                states[row, k, i] += factor * column[i]
