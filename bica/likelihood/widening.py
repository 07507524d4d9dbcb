"""The correction for dependent rows: the likelihood is read at c + (theta - c) / factor.

The sampler moves in that inner point, where the likelihood is the model's own. So the correction
is all in the way from there to theta, at which the prior is evaluated and which is the draw.
"""

import math
from typing import NamedTuple

import numpy as np

from bica.matrices import Floats, add_corner, kernel, product, transposed
from bica.model.spec import WIDEST_SD, Inflation


class Widening(NamedTuple):
    """A, the mean and any effects are widened in a white basis, and sigma in its logarithm."""

    basis: Floats  # (coordinate, channel)
    inverse: Floats
    centre: Floats  # (row, channel); it has no rows where there is no correction
    excess: Floats  # (row, coordinate): each factor less 1
    noise_centre: Floats
    noise_excess: Floats


NO_WIDENING = Widening(*4 * [np.zeros((0, 0))], *2 * [np.zeros(0)])


def widening_for(
    rows: np.ndarray, sigma: np.ndarray, basis: np.ndarray, inflation: Inflation
) -> Widening:
    """From draws of the plain posterior: the flattened `rows`, and `sigma` (draw, group)."""
    rows = rows.reshape(len(rows), -1, len(basis))

    def excess(draws: np.ndarray, variance_factor: np.ndarray | float) -> np.ndarray:
        room = WIDEST_SD / draws.std(axis=0).clip(1e-12)
        return np.minimum(np.sqrt(variance_factor), room).clip(1) - 1

    inverse, levels = np.linalg.inv(basis), rows.shape[1] - len(inflation.mixing)
    wanted = np.vstack([inflation.mixing, np.tile(inflation.mean, (levels, 1))])
    linear = rows.mean(axis=0), excess(rows @ inverse, wanted)
    noise = np.median(sigma, axis=0), excess(np.log(sigma), inflation.typical)
    return Widening(*map(np.ascontiguousarray, (basis, inverse, *linear, *noise)))


@kernel
def widen(widening: Widening, draw: Floats) -> float:
    """From the inner point to theta, in place. Returns the log Jacobian, up to a constant."""
    centre, value = widening.centre, 0.0
    rows = draw[: centre.size].reshape(centre.shape)
    deviations = rows.copy()
    add_corner(deviations, -1.0, centre)
    _add_excess(widening.excess, deviations, widening.inverse, widening.basis, rows)
    for g, excess in enumerate(widening.noise_excess):
        growth = excess * math.log(draw[centre.size + g] / widening.noise_centre[g])
        draw[centre.size + g] *= math.exp(growth)
        value += growth
    return value


@kernel
def pull_slopes_inwards(widening: Widening, draw: Floats, slopes: Floats) -> None:
    """From slopes in theta, which is `draw`, to those in the inner point, with the Jacobian's."""
    at = widening.centre.size
    rows = slopes[:at].reshape(widening.centre.shape)
    _add_excess(
        widening.excess, rows, transposed(widening.basis), transposed(widening.inverse), rows
    )
    for g, excess in enumerate(widening.noise_excess):
        sigma, middle = draw[at + g], widening.noise_centre[g]
        inner = middle * (sigma / middle) ** (1 / (1 + excess))
        slopes[at + g] = (slopes[at + g] * (1 + excess) * sigma + excess) / inner


@kernel
def _add_excess(excess: Floats, rows: Floats, there: Floats, back: Floats, total: Floats) -> None:
    white = product(rows, there)
    for j in range(white.shape[0]):
        for c in range(white.shape[1]):
            white[j, c] *= excess[j, c]
    add_corner(total, 1.0, product(white, back))
