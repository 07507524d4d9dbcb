"""From data to a MICA solution: whiten, search for a start, climb, and fix the labels."""

from typing import NamedTuple

import numpy as np

from bica.identify import identifying_order
from bica.mica.search import find_start
from bica.mica.solver import maximise_likelihood

RESTARTS = 2
MAX_ITER = 1000
_PILOT_ITER = 300  # a climb that is not over by then only creeps, as it does on dependent sources


class Solution(NamedTuple):
    mixing: np.ndarray
    components: np.ndarray
    steps: int
    converged: bool


def whiten(values: np.ndarray, n_components: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The leading principal components of the standardised channels, at unit variance.

    Returns them as (components, rows), with the matrices that make them from the centred
    channels, (components, channels), and that map them back, (channels, components).
    """
    centred = values - values.mean(axis=0)
    sd = centred.std(axis=0)
    centred /= sd
    # QR, not the covariance, whose condition number would be the square of the data's.
    _, lengths, axes = np.linalg.svd(np.linalg.qr(centred, mode="r"), full_matrices=False)
    lengths, axes = lengths[:n_components] / np.sqrt(len(values)), axes[:n_components]
    # Signs that rounding cannot flip, so that a seed means the same start in any units.
    axes *= np.where(axes @ np.sqrt(np.arange(2, len(sd) + 2)) < 0, -1, 1)[:, None]
    whitener = axes / lengths[:, None]
    return whitener @ centred.T, whitener / sd, sd[:, None] * axes.T * lengths


def solve(
    values: np.ndarray, n_components: int, rng: np.random.Generator, restarts: int, max_iter: int
) -> Solution:
    """What `fit_mica` finds, with the solver's settings and its verdict."""
    white, whitener, dewhitener = whiten(values, n_components)
    start = find_start(white, rng, restarts)
    unmixing, steps, converged = maximise_likelihood(white, start, max_iter)
    mixing = dewhitener @ np.linalg.inv(unmixing)
    order, factors = identifying_order(mixing, (unmixing @ white).T)
    components = factors[:, None] * unmixing[order] @ whitener
    return Solution(mixing[:, order] / factors, components, steps, converged)


def fit_mica(
    values: np.ndarray, n_components: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """MICA's mixing (channels, sources) and unmixing (sources, channels) matrices.

    `values` is (rows, channels), finite and of rank at least `n_components`. The sources have
    unit variance and are in the identifying form.
    """
    solution = solve(values, n_components, rng, RESTARTS, _PILOT_ITER)
    return solution.mixing, solution.components
