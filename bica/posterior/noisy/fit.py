"""What a fit of the noisy model of independent rows says about rows of data, block by block."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bica.model.spec import ModelSpec
from bica.posterior import sources
from bica.posterior.blocks import GivenRows, block_posterior, levels
from bica.posterior.checks import Checks, predictive_checks
from bica.posterior.labels import channel_units


@dataclass(frozen=True)
class NoisyPosterior:
    """The methods are those of `bica.posterior.sources`. Bands are stacked along a first axis."""

    spec: ModelSpec
    posterior: xr.Dataset
    unshrinking: np.ndarray  # see `labels.unshrinking`
    n_jobs: int

    def point_estimate(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mixing and the unmixing, both (source, channel), and the noise's covariance."""
        A = self.unshrinking @ self.posterior["A"].to_numpy().mean(axis=(0, 1))
        noise = channel_units(self.posterior)
        return A, np.linalg.pinv((A / noise).T) / noise, np.diag(noise**2)

    def source_mean(self, rows: GivenRows) -> np.ndarray:
        return self._by_block(sources.source_mean, rows) @ self.unshrinking.T

    def source_interval(self, rows: GivenRows, prob: float) -> np.ndarray:
        return self._by_block(sources.source_interval, rows, prob)

    def impute(self, rows: GivenRows, prob: float) -> np.ndarray:
        return self._by_block(sources.impute, rows, prob)

    def combined(self, rows: GivenRows, weights: sources.Weights, prob: float) -> np.ndarray:
        return self._by_block(sources.combined, rows, weights, prob)

    def source_draws(self, rows: GivenRows, rng: np.random.Generator) -> np.ndarray:
        return self._by_block(sources.source_draws, rows, rng)

    def log_predictive(self, rows: GivenRows) -> np.ndarray:
        return self._by_block(sources.log_predictive, rows, axis=-1)

    def log_likelihood(self, rows: GivenRows) -> np.ndarray:
        return self._by_block(sources.log_likelihood, rows, axis=-1)

    def predictive_checks(self, rows: GivenRows) -> Checks:
        unmixing = self.point_estimate()[1]
        values = rows.values - rows.design @ levels(self.posterior).mean(axis=(0, 1))[1:]
        return predictive_checks(self.posterior, values, rows.block, unmixing)

    def _by_block(
        self, function: Callable[..., Any], rows: GivenRows, *arguments: Any, axis: int = -2
    ) -> np.ndarray:
        """Apply the function to each block's rows, and join the results along the rows' axis."""

        def on(block: int, values: np.ndarray) -> np.ndarray:
            posterior = block_posterior(self.posterior, self.spec.rows.shares, block)
            return np.asarray(function(posterior, values, *arguments, n_jobs=self.n_jobs))

        table = np.hstack([rows.values, rows.design]) if rows.design.size else rows.values
        if "block" not in self.posterior.dims:
            return on(-1, table)
        parts = [on(at, table[rows.block == at]) for at in np.unique(rows.block)]
        places = np.argsort(np.argsort(rows.block, kind="stable"))
        return np.concatenate(parts, axis).take(places, axis)
