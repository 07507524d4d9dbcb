"""What a fit of the model with memory, or without noise, says about rows of data.

The sources of a row are linear in that row alone. Imputations and scores also use its neighbours.
docs/memory.md has the methods. The interface is that of `noisy.fit.NoisyPosterior`.
"""

import numpy as np
from scipy.special import logsumexp

from bica import autoregression as ar
from bica.arguments import check_probability
from bica.densities.kernels import draw_mixture
from bica.gaps.across_rows import MissingCells, draw_completion
from bica.posterior.blocks import GivenRows
from bica.posterior.checks import REPLICATES, Checks, checked_rows, compared
from bica.posterior.exact.bands import band, normal_bounds
from bica.posterior.exact.draws import ExactDraws
from bica.posterior.exact.scores import log_likelihoods
from bica.posterior.sources import Weights

# Each as few as leave its Monte Carlo error small beside the width that it estimates.
_SCORE_DRAWS, _IMPUTING_DRAWS, _IMPUTATIONS = 16, 8, 32
_LEAST_CHECKED_ROWS = 300  # with fewer, the checks could see only a gross misfit


class ExactPosterior(ExactDraws):
    def point_estimate(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mixing and the unmixing, both (source, channel), and the covariance of the rest."""
        draw = self.point
        unmixing = self.unmixing(draw)
        if draw.noise is not None:
            return draw.A, unmixing.T, np.diag(draw.noise)
        m = len(draw.A)
        leftover = np.linalg.inv(self.constants.to_white).T[m:]
        return draw.A, unmixing.T, leftover.T @ leftover

    def source_mean(self, rows: GivenRows) -> np.ndarray:
        return band(self, rows, lambda A: np.eye(len(A)), None)[0]

    def source_interval(self, rows: GivenRows, prob: float) -> np.ndarray:
        return band(self, rows, lambda A: np.eye(len(A)), prob)[1:]

    def combined(self, rows: GivenRows, weights: Weights, prob: float) -> np.ndarray:
        return band(self, rows, weights, prob)

    def impute(self, rows: GivenRows, prob: float) -> np.ndarray:
        check_probability("prob", prob)
        result, missing = np.array(3 * [rows.values]), np.isnan(rows.values)
        if not missing.any():
            return result
        rng, means, variances = np.random.default_rng(0), [], []
        for draw in self.draws(_IMPUTING_DRAWS):
            law = MissingCells(self.predictor(draw), self.deviations(rows, draw), rows.runs)
            means.append((self.spec.pilot.centre + rows.design @ draw.effects)[missing] + law.mean)
            normals = rng.standard_normal((len(law.mean), _IMPUTATIONS))
            variances.append((law.shifts(normals) ** 2).mean(axis=1))
        variance = np.mean(variances, axis=0) + np.var(means, axis=0)
        mean = np.mean(means, axis=0)
        result[:, missing] = mean, *normal_bounds(mean, variance, prob)
        return result

    def source_draws(self, rows: GivenRows, rng: np.random.Generator) -> np.ndarray:
        """(chain, draw, row, source). What is not known of a record, which is the missing cells or
        under noise the sources themselves, has the normal law that all its rows imply."""
        *shape, m, _ = self.posterior["A"].shape
        result = np.empty((shape[0] * shape[1], len(rows.values), m))
        for draw, drawn in zip(self.draws(len(result)), result, strict=True):
            table, predictor = self.deviations(rows, draw), self.predictor
            if draw.noise is not None:
                table, predictor = (
                    np.hstack([np.nan * np.ones_like(drawn), table]),
                    self.with_sources,
                )
            if (missing := np.isnan(table)).any():
                law = MissingCells(predictor(draw), table, rows.runs)
                table[missing] = law.mean + law.shifts(rng.standard_normal(len(law.mean)))
            unmixing = self.unmixing(draw)
            drawn[:] = table @ unmixing if draw.noise is None else table[:, :m]
            drawn += (self.spec.pilot.centre - draw.mean) @ unmixing
        return result.reshape(*shape, -1, m)

    def log_predictive(self, rows: GivenRows) -> np.ndarray:
        values = log_likelihoods(self, rows, _SCORE_DRAWS)
        return logsumexp(values, axis=0, b=1 / len(values))

    def log_likelihood(self, rows: GivenRows) -> np.ndarray:
        shape = self.posterior["A"].shape[:2]
        return log_likelihoods(self, rows, shape[0] * shape[1]).reshape(*shape, -1)

    def predictive_checks(self, rows: GivenRows) -> Checks:
        """The innovations beside draws from their mixtures, blurred by any noise."""
        rng, point = np.random.default_rng(0), self.point
        unmixing, spans = self.unmixing(point), ar.spans_of(rows.runs, point.filters.shape[1])
        sources = unmixing.T @ draw_completion(self.deviations(rows, point), rows.runs, rng).T
        later, window = ar.rows_in(spans), np.ones(point.filters.shape[1] + 1)
        # Filled cells are normal whatever the source, so take the innovations that hold fewest.
        filled = np.convolve(np.isnan(rows.values).sum(axis=1), window)[later]
        cleanest = np.flatnonzero(filled <= np.sort(filled)[:_LEAST_CHECKED_ROWS][-1])
        chosen = cleanest[checked_rows(len(cleanest))]
        tables = [ar.innovations(sources, point.filters, spans).T[chosen]]
        block = rows.block[later[chosen]]
        for draw in self.draws(REPLICATES):
            theta, knots, bandwidth = draw.mixtures
            z = draw_mixture(block, theta, knots, bandwidth, rng)
            z *= np.linalg.norm(draw.A @ unmixing, axis=1)  # from the draw's scale to the data's
            if draw.noise is not None:
                noise = rng.normal(0, draw.noise**0.5, (len(z), len(draw.noise))) @ unmixing
                z += noise * np.sqrt(1 + (point.filters**2).sum(axis=1))
            tables.append(z)
        return compared(np.array(tables))
