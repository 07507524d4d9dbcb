"""Estimates and intervals for linear combinations of a row's sources, from that row alone."""

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from bica.arguments import check_probability
from bica.gaps.within_rows import Gaps
from bica.posterior.blocks import GivenRows
from bica.posterior.exact.draws import CELLS, Draw, ExactDraws
from bica.posterior.sources import Weights

_BAND_DRAWS = 100  # they give an sd to 7%
_CHUNK = 4096  # rows


def band(fit: ExactDraws, rows: GivenRows, weights: Weights, prob: float | None) -> np.ndarray:
    """The estimate of the sources times `weights(A)`, and given `prob` its two bounds."""
    point = _linear(fit, fit.point, weights)[0]
    result = np.empty((1 if prob is None else 3, len(rows.values), point.shape[1]))
    if prob is not None:
        check_probability("prob", prob)
        posterior_variance = _Variance(fit, weights, point)
    for at in (slice(start, start + _CHUNK) for start in range(0, len(rows.values), _CHUNK)):
        part = rows._replace(values=rows.values[at], design=rows.design[at])
        table, gaps = fit.deviations(part, fit.point), Gaps(np.isnan(part.values))
        cells, spread = gaps.conditional(table[gaps.rows], fit.precision)
        table[gaps.rows] = gaps.filled(table[gaps.rows], cells)
        table = np.hstack([table, part.design]) if part.design.size else table
        estimate = np.add(table @ point[:-1], point[-1], out=result[0, at])
        if prob is not None:
            variance = posterior_variance(table)
            slopes = point[gaps.channels] * gaps.real[:, :, None]
            variance[gaps.rows] += (spread @ slopes * slopes).sum(axis=1)
            result[1:, at] = normal_bounds(estimate, variance, prob)
    return result


def normal_bounds(mean: np.ndarray, variance: np.ndarray, prob: float) -> tuple[np.ndarray, ...]:
    margin = ndtri((1 + prob) / 2) * np.sqrt(variance.clip(0))
    return mean - margin, mean + margin


def _linear(fit: ExactDraws, draw: Draw, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
    """The map from [row, design, 1] to the targets, and the variance of its error."""
    (estimator, covariance), own = fit.estimator(draw), weights(draw.A)
    shifts = [fit.point.effects - draw.effects, fit.spec.pilot.centre - draw.mean]
    slopes, error = estimator @ own, (covariance @ own * own).sum(axis=0)
    return np.vstack([slopes, np.vstack(shifts) @ slopes]), error


class _Variance:
    """The targets' mean square about the `point` map's, over the draws, for a complete row. It is
    linear in the products of pairs of the row's coordinates, however many draws there are."""

    def __init__(self, fit: ExactDraws, weights: Weights, point: np.ndarray) -> None:
        found = (_linear(fit, draw, weights) for draw in fit.draws(_BAND_DRAWS))
        maps, errors = map(np.array, zip(*found, strict=True))
        to_white, rest = fit.constants.to_white, np.eye(len(point) - len(fit.point.mean))
        # Without noise, every draw reads a row through the sources' subspace alone.
        used = slice(len(fit.point.A) if fit.point.noise is None else None)
        self.to_coordinates = block_diag(to_white[used], rest)
        departures = (block_diag(np.linalg.inv(to_white).T[used], rest) @ (maps - point)).T
        self.left, self.right = pairs = np.triu_indices(len(self.to_coordinates))
        self.weights = (departures @ departures.mT).T[pairs] / len(maps)
        self.weights[self.left != self.right] *= 2
        self.weights[-1] += errors.mean(axis=0)  # the last product is 1

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """(row, target), for rows of [deviations, design]."""
        series = self.to_coordinates[:, :-1] @ table.T + self.to_coordinates[:, -1:]
        parts = np.array_split(series, 1 + len(table) * len(self.left) // CELLS, axis=1)
        return np.vstack([(x[self.left] * x[self.right]).T @ self.weights for x in parts])
