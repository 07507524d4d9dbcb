"""Draws of the model with memory, or without noise, as linear maps and Gaussian stand-ins."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from bica.gaps.across_rows import Predictor
from bica.model.spec import MIXTURE, ExactConstants, ModelSpec
from bica.posterior.blocks import GivenRows, levels
from bica.posterior.sources import evenly_spaced

CELLS = 2**16  # that stay in the processor's cache
_FREQUENCIES = 2**14  # so many that the autocovariance of a slow source does not wrap round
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
class ExactDraws:
    spec: ModelSpec
    constants: ExactConstants
    posterior: xr.Dataset
    unshrinking: np.ndarray

    def deviations(self, rows: GivenRows, draw: Draw) -> np.ndarray:
        deviations = rows.values - self.spec.pilot.centre
        return deviations - rows.design @ draw.effects if len(draw.effects) else deviations

    @cached_property
    def point(self) -> Draw:
        """The posterior mean. Without noise, its sources have variance 1 on the record."""
        mean = _as_draw({name: x.mean(axis=0) for name, x in self._arrays().items()})
        mean = mean._replace(A=self.unshrinking @ mean.A)
        if mean.noise is not None:
            return mean
        unmixing = self.unmixing(mean)
        sd = np.sqrt(((self.constants.covariance @ unmixing) * unmixing).sum(axis=0))
        return mean._replace(A=sd[:, None] * mean.A)

    def _arrays(self) -> dict[str, np.ndarray]:
        """What a `Draw` is made from, with the chains end to end."""
        posterior, prefix = self.posterior, "block_" * ("block" in self.posterior.dims)
        found = {name: posterior[prefix + name].to_numpy() for name in MIXTURE}
        found |= {x: posterior[x].to_numpy() for x in ("A", "sigma", "filter") if x in posterior}
        found["levels"] = levels(posterior)
        return {name: x.reshape(-1, *x.shape[2:]) for name, x in found.items()}

    def draws(self, count: int) -> list[Draw]:
        arrays = self._arrays()
        places = evenly_spaced(len(arrays["A"]), count)
        return [_as_draw({name: x[at] for name, x in arrays.items()}) for at in places]

    def unmixing(self, draw: Draw) -> np.ndarray:
        """(channel, source): the unbiased one, by generalised least squares if there is noise."""
        m = len(draw.A)
        weighted = self.constants.to_white[:m] if draw.noise is None else draw.A / draw.noise
        if m == len(draw.mean):
            weighted = self.constants.to_white
        return weighted.T @ np.linalg.inv(draw.A @ weighted.T)

    def estimator(self, draw: Draw) -> tuple[np.ndarray, np.ndarray]:
        """The best linear map from a row to its sources, and the covariance of its error."""
        unmixing, identity = self.unmixing(draw), np.eye(len(draw.A))
        if draw.noise is None:
            return unmixing, 0 * identity
        shrinking = np.linalg.inv(identity + unmixing.T * draw.noise @ unmixing)
        return unmixing @ shrinking, identity - shrinking

    @cached_property
    def precision(self) -> np.ndarray:
        return np.linalg.inv(self.constants.covariance)

    def innovation_variance(self, draw: Draw) -> np.ndarray:
        """The mixture's, without the kernels that stand for hardly any row.

        The prior alone weights those beyond the data, yet they can double the variance.
        """
        theta, knots, bandwidth = draw.mixtures
        least = min(_PRIOR_ROWS / len(self.constants.row_stretch), _MOST_PRIOR_WEIGHT)
        weights = theta * (theta > least)
        return self.spec.rows.shares @ (weights * (knots**2 + bandwidth**2)).sum(axis=2)

    def predictor(self, draw: Draw) -> Predictor:
        """The draw's model, with Gaussian innovations."""
        constants, sd = self.constants, self.innovation_variance(draw) ** 0.5
        if draw.noise is None:
            unmixing = np.linalg.solve(constants.to_white.T, self.unmixing(draw) / sd).T
            return constants.predictor(unmixing, draw.filters, 1 / sd, constants.leftover_map)
        response = np.fft.rfft(np.c_[np.ones(len(sd)), -draw.filters], _FREQUENCIES)
        # Noise makes the memory endless, but a few more lags hold nearly all of it.
        own = np.fft.irfft(np.abs(sd[:, None] / response) ** 2)[:, : 2 * draw.filters.shape[1] + 5]
        covariances = draw.A.T * own.T[:, None] @ draw.A
        covariances[0] += np.diag(draw.noise)
        # Near a unit root a filter implies almost any variance, but the sources' is known to be 1.
        opening = np.linalg.inv(np.linalg.cholesky(draw.A.T @ draw.A + np.diag(draw.noise))).T
        return Predictor.from_covariances(covariances)._replace(opening=opening)

    def with_sources(self, draw: Draw) -> Predictor:
        """The draw's model with noise and Gaussian innovations, for rows of [sources, channels]."""
        (m, n), sd = draw.A.shape, self.innovation_variance(draw) ** 0.5
        assert draw.noise is not None
        opening = np.block([[np.eye(m), -draw.A], [np.zeros((n, m)), np.eye(n)]])
        opening[:, m:] /= draw.noise**0.5
        taps = np.zeros((draw.filters.shape[1] + 1, m + n, m + n))
        taps[0] = opening
        taps[:, range(m), range(m)] = np.c_[np.ones(m), -draw.filters].T / sd
        return Predictor(taps, opening)


def _as_draw(values: dict[str, np.ndarray]) -> Draw:
    A, level, mixtures = values["A"], values["levels"], np.array([values[x] for x in MIXTURE])
    noise = values["sigma"] ** 2 * np.ones(A.shape[1]) if "sigma" in values else None
    filters = values.get("filter", np.zeros((len(A), 0)))
    return Draw(
        A, level[0], level[1:], noise, filters, mixtures.reshape(3, -1, *mixtures.shape[-2:])
    )
