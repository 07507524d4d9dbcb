"""The log density of each row, given the rows before it."""

import numpy as np

from bica import autoregression as ar
from bica.gaps.across_rows import Predictor, filtered_log_densities
from bica.posterior.blocks import GivenRows
from bica.posterior.exact.draws import CELLS, Draw, ExactDraws

_BATCH = 64  # draws, which without covariates share one table


def log_likelihoods(fit: ExactDraws, rows: GivenRows, count: int) -> np.ndarray:
    """(draw, row). A row gets a normal density unless it and all its lags are whole."""
    missing, size = np.isnan(rows.values), 1 if rows.design.size else _BATCH
    run = np.searchsorted(rows.runs[:, 1], np.arange(len(missing)), side="right")
    # As in the fit, an empty row ends a stretch. Its log density is 0.
    seen, whole = np.flatnonzero(~missing.all(axis=1)), np.flatnonzero(~missing.any(axis=1))
    places, whole_places = (_places(at, run) for at in (seen, whole))
    draws = fit.draws(count)
    result = np.zeros((len(draws), len(missing)))
    for start in range(0, len(draws), size):
        batch, values = draws[start : start + size], result[start : start + size]
        table = fit.deviations(rows, batch[0])
        predictors = [fit.predictor(draw) for draw in batch]
        later = whole[whole_places >= len(predictors[0].taps) - 1]
        rest = ~np.isin(seen, later)
        values[:, seen[rest]] = filtered_log_densities(predictors, table, seen[rest], places[rest])
        for draw, predictor, own in zip(batch, predictors, values, strict=True):
            residuals = predictor.residuals(table, later)
            own[later] = _given_past(fit, draw, predictor, residuals, rows.block[later])
    return result


def _given_past(
    fit: ExactDraws, draw: Draw, predictor: Predictor, residuals: np.ndarray, block: np.ndarray
) -> np.ndarray:
    """The normal log density of the prediction errors, with each source's part of it replaced
    by the source's own mixture. That is exact if there is no noise."""
    to_sources = np.linalg.solve(predictor.taps[0], fit.unmixing(draw))
    z, variance = residuals @ to_sources, (to_sources**2).sum(axis=0)
    total = np.linalg.slogdet(predictor.taps[0] / (2 * np.pi) ** 0.5).logabsdet
    total += 0.5 * (z**2 @ (1 / variance) + np.log(variance).sum())
    total -= 0.5 * np.einsum("rc,rc->r", residuals, residuals)
    blur = (variance - fit.innovation_variance(draw)).clip(0)[:, None]
    pooled = draw.mixtures.copy()
    pooled[0] *= fit.spec.rows.shares[:, None, None]
    for at in np.unique(block):
        theta, knots, bandwidth = (
            draw.mixtures[:, at] if at >= 0 else np.dstack([*pooled.swapaxes(0, 1)])
        )
        total[block == at] += _log_densities(z[block == at].T, theta, knots, bandwidth**2 + blur)
    return total


def _places(rows: np.ndarray, run: np.ndarray) -> np.ndarray:
    """How many of `rows` lead up to each without a break, in its own run."""
    starts, stops = ar.stretches(rows, run[rows]).T
    return np.arange(len(rows)) - np.repeat(starts, stops - starts)


def _log_densities(
    series: np.ndarray, theta: np.ndarray, knots: np.ndarray, variances: np.ndarray
) -> np.ndarray:
    """For each row of `series` (source, row), the sum of its log(sqrt(2 pi) mixture density)."""
    heights = np.log(theta.clip(1e-300) / variances**0.5) - 0.5 * knots**2 / variances
    quadratics, result = np.dstack([heights, knots / variances, -0.5 / variances]), []
    for z in np.array_split(series, 1 + series.size * theta.shape[1] // CELLS, axis=1):
        terms = quadratics @ np.stack([np.ones(z.shape), z, z * z], axis=1)
        terms -= (peaks := terms.max(axis=1))[:, None]
        np.exp(terms.clip(-50, out=terms), out=terms)  # NumPy is slow to underflow
        result.append((peaks + np.log(terms.sum(axis=1))).sum(axis=0))
    return np.concatenate(result)
