"""What a fit of the model with memory, or without noise, says about rows of data.

The sources of a row are linear in that row alone. Imputations and scores also use its neighbours.
docs/memory.md has the methods. The interface is that of `noisy.NoisyPosterior`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.linalg import block_diag
from scipy.special import logsumexp, ndtri

from bica import autoregression as ar
from bica.arguments import check_probability
from bica.densities.kernels import draw_mixture
from bica.gaps.across_rows import MissingCells, Predictor, draw_completion, filtered_log_densities
from bica.gaps.within_rows import Gaps
from bica.model.spec import MIXTURE, ExactConstants, ModelSpec
from bica.posterior.blocks import GivenRows, levels
from bica.posterior.checks import REPLICATES, Checks, checked_rows, compared
from bica.posterior.sources import Weights, evenly_spaced

# Each as few as leave its Monte Carlo error small beside the width that it estimates.
_BAND_DRAWS, _SCORE_DRAWS, _IMPUTING_DRAWS, _IMPUTATIONS = 100, 16, 8, 32
_FREQUENCIES = 2**14  # so many that the autocovariance of a slow source does not wrap round
_CHUNK = 4096  # rows
_CELLS = 2**16  # that stay in the processor's cache
_BATCH = 64  # draws, which without covariates share one table
_LEAST_CHECKED_ROWS = 300  # with fewer, the checks could see only a gross misfit
# The prior gives an empty kernel the weight of more rows than this one time in twenty.
_PRIOR_ROWS, _MOST_PRIOR_WEIGHT = 2, 0.005


class Draw(NamedTuple):
    A: np.ndarray
    mean: np.ndarray  # at the covariates' own mean
    effects: np.ndarray
    noise: np.ndarray | None  # each channel's variance
    filters: np.ndarray
    mixtures: np.ndarray  # ([theta, knots, bandwidth], block, source, knot)


@dataclass(frozen=True)
class ExactPosterior:
    spec: ModelSpec
    constants: ExactConstants
    posterior: xr.Dataset
    unshrinking: np.ndarray

    def point_estimate(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mixing and the unmixing, both (source, channel), and the covariance of the rest."""
        draw = self._point
        unmixing = self._unmixing(draw)
        if draw.noise is not None:
            return draw.A, unmixing.T, np.diag(draw.noise)
        m = len(draw.A)
        leftover = np.linalg.inv(self.constants.to_white).T[m:]
        return draw.A, unmixing.T, leftover.T @ leftover

    def source_mean(self, rows: GivenRows) -> np.ndarray:
        return self._band(rows, lambda A: np.eye(len(A)), None)[0]

    def source_interval(self, rows: GivenRows, prob: float) -> np.ndarray:
        return self._band(rows, lambda A: np.eye(len(A)), prob)[1:]

    def combined(self, rows: GivenRows, weights: Weights, prob: float) -> np.ndarray:
        return self._band(rows, weights, prob)

    def impute(self, rows: GivenRows, prob: float) -> np.ndarray:
        check_probability("prob", prob)
        result, missing = np.array(3 * [rows.values]), np.isnan(rows.values)
        if not missing.any():
            return result
        rng, means, variances = np.random.default_rng(0), [], []
        for draw in self._draws(_IMPUTING_DRAWS):
            law = MissingCells(self._predictor(draw), self._deviations(rows, draw), rows.runs)
            means.append((self.spec.pilot.centre + rows.design @ draw.effects)[missing] + law.mean)
            normals = rng.standard_normal((len(law.mean), _IMPUTATIONS))
            variances.append((law.shifts(normals) ** 2).mean(axis=1))
        variance = np.mean(variances, axis=0) + np.var(means, axis=0)
        mean = np.mean(means, axis=0)
        result[:, missing] = mean, *_normal_bounds(mean, variance, prob)
        return result

    def source_draws(self, rows: GivenRows, rng: np.random.Generator) -> np.ndarray:
        """(chain, draw, row, source). What is not known of a record, which is the missing cells or
        under noise the sources themselves, has the normal law that all its rows imply."""
        *shape, m, _ = self.posterior["A"].shape
        result = np.empty((shape[0] * shape[1], len(rows.values), m))
        for draw, drawn in zip(self._draws(len(result)), result, strict=True):
            table, predictor = self._deviations(rows, draw), self._predictor
            if draw.noise is not None:
                table, predictor = (
                    np.hstack([np.nan * np.ones_like(drawn), table]),
                    self._with_sources,
                )
            if (missing := np.isnan(table)).any():
                law = MissingCells(predictor(draw), table, rows.runs)
                table[missing] = law.mean + law.shifts(rng.standard_normal(len(law.mean)))
            unmixing = self._unmixing(draw)
            drawn[:] = table @ unmixing if draw.noise is None else table[:, :m]
            drawn += (self.spec.pilot.centre - draw.mean) @ unmixing
        return result.reshape(*shape, -1, m)

    def log_predictive(self, rows: GivenRows) -> np.ndarray:
        values = self._log_likelihoods(rows, _SCORE_DRAWS)
        return logsumexp(values, axis=0, b=1 / len(values))

    def log_likelihood(self, rows: GivenRows) -> np.ndarray:
        shape = self.posterior["A"].shape[:2]
        return self._log_likelihoods(rows, shape[0] * shape[1]).reshape(*shape, -1)

    def predictive_checks(self, rows: GivenRows) -> Checks:
        """The innovations beside draws from their mixtures, blurred by any noise."""
        rng, point = np.random.default_rng(0), self._point
        unmixing, spans = self._unmixing(point), ar.spans_of(rows.runs, point.filters.shape[1])
        sources = unmixing.T @ draw_completion(self._deviations(rows, point), rows.runs, rng).T
        later, window = ar.rows_in(spans), np.ones(point.filters.shape[1] + 1)
        # Filled cells are normal whatever the source, so take the innovations that hold fewest.
        filled = np.convolve(np.isnan(rows.values).sum(axis=1), window)[later]
        cleanest = np.flatnonzero(filled <= np.sort(filled)[:_LEAST_CHECKED_ROWS][-1])
        chosen = cleanest[checked_rows(len(cleanest))]
        tables = [ar.innovations(sources, point.filters, spans).T[chosen]]
        block = rows.block[later[chosen]]
        for draw in self._draws(REPLICATES):
            theta, knots, bandwidth = draw.mixtures
            z = draw_mixture(block, theta, knots, bandwidth, rng)
            z *= np.linalg.norm(draw.A @ unmixing, axis=1)  # from the draw's scale to the data's
            if draw.noise is not None:
                noise = rng.normal(0, draw.noise**0.5, (len(z), len(draw.noise))) @ unmixing
                z += noise * np.sqrt(1 + (point.filters**2).sum(axis=1))
            tables.append(z)
        return compared(np.array(tables))

    def _deviations(self, rows: GivenRows, draw: Draw) -> np.ndarray:
        deviations = rows.values - self.spec.pilot.centre
        return deviations - rows.design @ draw.effects if len(draw.effects) else deviations

    @cached_property
    def _point(self) -> Draw:
        """The posterior mean. Without noise, its sources have variance 1 on the record."""
        mean = _as_draw({name: x.mean(axis=0) for name, x in self._arrays().items()})
        mean = mean._replace(A=self.unshrinking @ mean.A)
        if mean.noise is not None:
            return mean
        unmixing = self._unmixing(mean)
        sd = np.sqrt(((self.constants.covariance @ unmixing) * unmixing).sum(axis=0))
        return mean._replace(A=sd[:, None] * mean.A)

    def _arrays(self) -> dict[str, np.ndarray]:
        """What a `Draw` is made from, with the chains end to end."""
        posterior, prefix = self.posterior, "block_" * ("block" in self.posterior.dims)
        found = {name: posterior[prefix + name].to_numpy() for name in MIXTURE}
        found |= {x: posterior[x].to_numpy() for x in ("A", "sigma", "filter") if x in posterior}
        found["levels"] = levels(posterior)
        return {name: x.reshape(-1, *x.shape[2:]) for name, x in found.items()}

    def _draws(self, count: int) -> list[Draw]:
        arrays = self._arrays()
        places = evenly_spaced(len(arrays["A"]), count)
        return [_as_draw({name: x[at] for name, x in arrays.items()}) for at in places]

    def _unmixing(self, draw: Draw) -> np.ndarray:
        """(channel, source): the unbiased one, by generalised least squares if there is noise."""
        m = len(draw.A)
        weighted = self.constants.to_white[:m] if draw.noise is None else draw.A / draw.noise
        if m == len(draw.mean):
            weighted = self.constants.to_white
        return weighted.T @ np.linalg.inv(draw.A @ weighted.T)

    def _estimator(self, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
        """The best linear map from a row to its sources, and the covariance of its error."""
        unmixing, identity = self._unmixing(draw), np.eye(len(draw.A))
        if draw.noise is None:
            return unmixing, 0 * identity
        shrinking = np.linalg.inv(identity + unmixing.T * draw.noise @ unmixing)
        return unmixing @ shrinking, identity - shrinking

    def _completed(self, rows: GivenRows) -> tuple[np.ndarray, Gaps, np.ndarray]:
        """Rows less the centre, with gaps filled from their own row, and those cells' spread."""
        table, gaps = self._deviations(rows, self._point), Gaps(np.isnan(rows.values))
        cells, spread = gaps.conditional(table[gaps.rows], self._precision)
        table[gaps.rows] = gaps.filled(table[gaps.rows], cells)
        return table, gaps, spread

    @cached_property
    def _precision(self) -> np.ndarray:
        return np.linalg.inv(self.constants.covariance)

    def _band(self, rows: GivenRows, weights: Weights, prob: float | None) -> np.ndarray:
        """The estimate of the sources times `weights(A)`, and given `prob` its two bounds."""

        def linear(draw: Draw) -> tuple[np.ndarray, np.ndarray]:
            """The map from [row, design, 1] to the targets, and the variance of its error."""
            (estimator, covariance), own = self._estimator(draw), weights(draw.A)
            shifts = [self._point.effects - draw.effects, self.spec.pilot.centre - draw.mean]
            slopes, error = estimator @ own, (covariance @ own * own).sum(axis=0)
            return np.vstack([slopes, np.vstack(shifts) @ slopes]), error

        point = linear(self._point)[0]
        result = np.empty((1 if prob is None else 3, len(rows.values), point.shape[1]))
        if prob is not None:
            check_probability("prob", prob)
            maps, errors = map(np.array, zip(*map(linear, self._draws(_BAND_DRAWS)), strict=True))
            # Without noise, every draw reads a row through the sources' subspace alone.
            used = self.constants.to_white[
                : None if "sigma" in self.posterior else len(self._point.A)
            ]
            to_used = block_diag(used, np.eye(len(point) - used.shape[1]))
            scatter = _Scatter(np.linalg.pinv(to_used).T @ (maps - point))
        for at in (slice(start, start + _CHUNK) for start in range(0, len(rows.values), _CHUNK)):
            part = rows._replace(values=rows.values[at], design=rows.design[at])
            table, gaps, spread = self._completed(part)
            table = np.hstack([table, part.design]) if part.design.size else table
            estimate = np.add(table @ point[:-1], point[-1], out=result[0, at])
            if prob is not None:
                variance = scatter(to_used[:, :-1] @ table.T + to_used[:, -1:]) + errors.mean(
                    axis=0
                )
                slopes = point[gaps.channels] * gaps.real[:, :, None]
                variance[gaps.rows] += (spread @ slopes * slopes).sum(axis=1)
                result[1:, at] = _normal_bounds(estimate, variance, prob)
        return result

    def _innovation_variance(self, draw: Draw) -> np.ndarray:
        """The mixture's, without the kernels that stand for hardly any row.

        The prior alone weights those beyond the data, yet they can double the variance.
        """
        theta, knots, bandwidth = draw.mixtures
        least = min(_PRIOR_ROWS / len(self.constants.row_stretch), _MOST_PRIOR_WEIGHT)
        weights = theta * (theta > least)
        return self.spec.rows.shares @ (weights * (knots**2 + bandwidth**2)).sum(axis=2)

    def _predictor(self, draw: Draw) -> Predictor:
        """The draw's model, with Gaussian innovations."""
        constants, sd = self.constants, self._innovation_variance(draw) ** 0.5
        if draw.noise is None:
            unmixing = np.linalg.solve(constants.to_white.T, self._unmixing(draw) / sd).T
            return constants.predictor(unmixing, draw.filters, 1 / sd, constants.leftover_map)
        response = np.fft.rfft(np.c_[np.ones(len(sd)), -draw.filters], _FREQUENCIES)
        # Noise makes the memory endless, but a few more lags hold nearly all of it.
        own = np.fft.irfft(np.abs(sd[:, None] / response) ** 2)[:, : 2 * draw.filters.shape[1] + 5]
        covariances = draw.A.T * own.T[:, None] @ draw.A
        covariances[0] += np.diag(draw.noise)
        # Near a unit root a filter implies almost any variance, but the sources' is known to be 1.
        opening = np.linalg.inv(np.linalg.cholesky(draw.A.T @ draw.A + np.diag(draw.noise))).T
        return Predictor.from_covariances(covariances)._replace(opening=opening)

    def _with_sources(self, draw: Draw) -> Predictor:
        """The draw's model with noise and Gaussian innovations, for rows of [sources, channels]."""
        (m, n), sd = draw.A.shape, self._innovation_variance(draw) ** 0.5
        assert draw.noise is not None
        opening = np.block([[np.eye(m), -draw.A], [np.zeros((n, m)), np.eye(n)]])
        opening[:, m:] /= draw.noise**0.5
        taps = np.zeros((draw.filters.shape[1] + 1, m + n, m + n))
        taps[0] = opening
        taps[:, range(m), range(m)] = np.c_[np.ones(m), -draw.filters].T / sd
        return Predictor(taps, opening)

    def _log_likelihoods(self, rows: GivenRows, count: int) -> np.ndarray:
        """(draw, row). A row gets a normal density unless it and all its lags are whole."""
        missing, size = np.isnan(rows.values), 1 if rows.design.size else _BATCH
        run = np.searchsorted(rows.runs[:, 1], np.arange(len(missing)), side="right")
        # As in the fit, an empty row ends a stretch. Its log density is 0.
        seen, whole = np.flatnonzero(~missing.all(axis=1)), np.flatnonzero(~missing.any(axis=1))
        places, whole_places = (_places(at, run) for at in (seen, whole))
        draws = self._draws(count)
        result = np.zeros((len(draws), len(missing)))
        for start in range(0, len(draws), size):
            batch, values = draws[start : start + size], result[start : start + size]
            table = self._deviations(rows, batch[0])
            predictors = [self._predictor(draw) for draw in batch]
            later = whole[whole_places >= len(predictors[0].taps) - 1]
            rest = ~np.isin(seen, later)
            values[:, seen[rest]] = filtered_log_densities(
                predictors, table, seen[rest], places[rest]
            )
            for draw, predictor, own in zip(batch, predictors, values, strict=True):
                residuals = predictor.residuals(table, later)
                own[later] = self._given_past(draw, predictor, residuals, rows.block[later])
        return result

    def _given_past(
        self, draw: Draw, predictor: Predictor, residuals: np.ndarray, block: np.ndarray
    ) -> np.ndarray:
        """The normal log density of the prediction errors, with each source's part of it replaced
        by the source's own mixture. That is exact if there is no noise."""
        to_sources = np.linalg.solve(predictor.taps[0], self._unmixing(draw))
        z, variance = residuals @ to_sources, (to_sources**2).sum(axis=0)
        total = np.linalg.slogdet(predictor.taps[0] / (2 * np.pi) ** 0.5).logabsdet
        total += 0.5 * (z**2 @ (1 / variance) + np.log(variance).sum())
        total -= 0.5 * np.einsum("rc,rc->r", residuals, residuals)
        blur = (variance - self._innovation_variance(draw)).clip(0)[:, None]
        pooled = draw.mixtures.copy()
        pooled[0] *= self.spec.rows.shares[:, None, None]
        for at in np.unique(block):
            theta, knots, bandwidth = (
                draw.mixtures[:, at] if at >= 0 else np.dstack([*pooled.swapaxes(0, 1)])
            )
            total[block == at] += _log_densities(
                z[block == at].T, theta, knots, bandwidth**2 + blur
            )
        return total


def _as_draw(values: dict[str, np.ndarray]) -> Draw:
    A, level, mixtures = values["A"], values["levels"], np.array([values[x] for x in MIXTURE])
    noise = values["sigma"] ** 2 * np.ones(A.shape[1]) if "sigma" in values else None
    filters = values.get("filter", np.zeros((len(A), 0)))
    return Draw(
        A, level[0], level[1:], noise, filters, mixtures.reshape(3, -1, *mixtures.shape[-2:])
    )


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
    for z in np.array_split(series, 1 + series.size * theta.shape[1] // _CELLS, axis=1):
        terms = quadratics @ np.stack([np.ones(z.shape), z, z * z], axis=1)
        terms -= (peaks := terms.max(axis=1))[:, None]
        np.exp(terms.clip(-50, out=terms), out=terms)  # NumPy is slow to underflow
        result.append((peaks + np.log(terms.sum(axis=1))).sum(axis=0))
    return np.concatenate(result)


class _Scatter:
    """The mean square of what linear maps (draw, coordinate, target) give for each row. That is
    linear in the products of pairs of the row's coordinates, however many draws there are."""

    def __init__(self, maps: np.ndarray) -> None:
        self.left, self.right = pairs = np.triu_indices(maps.shape[1])
        moments = (maps.T @ maps.T.mT / len(maps)).T[pairs]
        self.weights = moments * (2 - (self.left == self.right))[:, None]

    def __call__(self, series: np.ndarray) -> np.ndarray:
        """(row, target), for series (coordinate, row)."""
        parts = np.array_split(series, 1 + series.shape[1] * len(self.left) // _CELLS, axis=1)
        return np.vstack([(x[self.left] * x[self.right]).T @ self.weights for x in parts])


def _normal_bounds(mean: np.ndarray, variance: np.ndarray, prob: float) -> tuple[np.ndarray, ...]:
    margin = ndtri((1 + prob) / 2) * np.sqrt(variance.clip(0))
    return mean - margin, mean + margin
