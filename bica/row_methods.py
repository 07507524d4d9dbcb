"""The methods of `BICA` that take rows of data: from a user's table to the posterior and back."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from bica.arguments import check_count
from bica.base import ICAEstimator
from bica.data.limits import require_memory
from bica.data.screened import Screened
from bica.model.spec import ModelSpec
from bica.posterior.blocks import GivenRows, levels
from bica.posterior.labels import without_bias
from bica.posterior.readings import TableReader, clear_offset, envelope
from bica.posterior.rows import (
    RowsPosterior,
    rows_posterior,
    thinning,
)
from bica.posterior.sources import marked


class RowMethods(ICAEstimator):
    """`BICA.fit` and `load` set these attributes."""

    data_: Screened
    spec_: ModelSpec
    idata_: xr.DataTree
    coefficients_: np.ndarray
    block_names_: list[Any]
    n_jobs: int | None
    _row_blocks: np.ndarray
    _covariates: np.ndarray | None
    _unshrinking: np.ndarray
    _first_posterior: RowsPosterior

    @property
    def posterior_(self) -> xr.Dataset:
        """The posterior group of `idata_`, as a Dataset."""
        check_is_fitted(self, "idata_")
        return self.idata_["posterior"].to_dataset()

    @property
    def _rows_posterior(self) -> RowsPosterior:
        if self.spec_.exact:  # it uses no threads, and keeps its point estimate between calls
            return self._first_posterior
        return rows_posterior(self.spec_, self.posterior_, self.n_jobs, self._unshrinking)

    @property
    def _predictive(self) -> RowsPosterior:
        return rows_posterior(
            self.spec_, without_bias(self.posterior_), self.n_jobs, self._unshrinking
        )

    @property
    def _reader(self) -> TableReader:
        return TableReader(
            self.data_, self.spec_, self._row_blocks, self.block_names_, self._covariates
        )

    def _given(self, X: Any, blocks: Any, covariates: Any) -> GivenRows:
        return self._readings(X, blocks, covariates)[1][0]

    def _readings(
        self, X: Any, blocks: Any, covariates: Any, prob: float | None = None
    ) -> tuple[np.ndarray, list[GivenRows]]:
        table = self._new_table(X)  # which checks that there is a fit
        reduced = replace(table, values=self.data_.reduced(table.values))
        values, readings = self._reader.read(reduced, blocks, covariates, prob)
        return values if self.data_.reduction is None else table.values, readings

    def fit_transform(self, X: Any, y: None = None, **options: Any) -> np.ndarray:
        """`fit`, with any of its keywords, then `transform` on the same rows."""
        return self.fit(X, **options).transform(X)

    def transform(self, X: Any, *, blocks: Any = None, covariates: Any = None) -> np.ndarray:
        """Each row's posterior mean of the sources, (rows, sources). Cells may be missing.

        After a fit with blocks, `blocks` gives each row's label, here and in the methods below, and
        after a fit with `covariates` those are needed too. The fitted table needs neither.
        Other rows without labels get the density pooled over all blocks.
        """
        return self._rows_posterior.source_mean(self._given(X, blocks, covariates))

    def source_interval(
        self, X: Any, prob: float = 0.9, *, blocks: Any = None, covariates: Any = None
    ) -> tuple[Any, Any]:
        """The lower and upper ends of each row's equal-tailed interval for the sources."""
        readings = self._readings(X, blocks, covariates, prob)[1]
        lower, upper = envelope([self._rows_posterior.source_interval(x, prob) for x in readings])
        if not isinstance(X, pd.DataFrame):
            return lower, upper
        names = self.get_feature_names_out()
        return pd.DataFrame(lower, X.index, names), pd.DataFrame(upper, X.index, names)

    def source_draws(
        self,
        X: Any,
        draws: int | None = None,
        *,
        blocks: Any = None,
        covariates: Any = None,
        random_state: Any = 0,
    ) -> xr.DataArray:
        """Joint draws of the rows' sources, as (chain, draw, row, source).

        Each belongs to the draw of `idata_` that has the same coordinates. There are about `draws`
        in all, by default as many as in `with_log_likelihood`.
        """
        check_count("draws", draws, also=[None])
        rows = self._given(X, blocks, covariates)
        posterior = self.posterior_.isel(draw=thinning(self.posterior_, len(rows.values), draws))
        size = 8 * posterior["A"][..., 0].size * len(rows.values)
        require_memory(
            2 * size, "Drawing the sources", "Ask for fewer draws, or fewer rows at once."
        )
        rng = np.random.default_rng(random_state)
        values = rows_posterior(self.spec_, posterior, self.n_jobs).source_draws(rows, rng)
        coords = {name: posterior[name].to_numpy() for name in ("chain", "draw")}
        coords |= {"row": np.arange(len(rows.values)), "source": np.arange(self.n_components_)}
        return xr.DataArray(values, coords, [*coords], name="S")

    def inverse_transform(self, X: Any, *, covariates: Any = None) -> Any:
        """Mix sources, (rows, sources), into all the channels. The covariates' part is added only
        if they are given."""
        mixed = super().inverse_transform(X)
        if covariates is None:
            return mixed
        return mixed + self._reader.covariates_for(len(mixed), covariates) @ self.coefficients_.T

    def score_samples(self, X: Any, *, blocks: Any = None, covariates: Any = None) -> np.ndarray:
        """Each row's log posterior predictive density, with the sources integrated out.

        With lags it is the density given the rows before.
        """
        return self._predictive.log_predictive(self._given(X, blocks, covariates))

    def score(self, X: Any, y: None = None, *, blocks: Any = None, covariates: Any = None) -> float:
        """The mean of `score_samples`: on held-out rows, higher is better."""
        return float(self.score_samples(X, blocks=blocks, covariates=covariates).mean())

    def impute(self, X: Any, *, blocks: Any = None, covariates: Any = None) -> Any:
        """X with each missing cell filled by its posterior predictive mean."""
        return self._imputed(X, blocks, covariates, 0.9)[0]

    def impute_interval(
        self, X: Any, prob: float = 0.9, *, blocks: Any = None, covariates: Any = None
    ) -> tuple[Any, Any]:
        """The lower and upper ends for each missing cell; both equal X at an observed one."""
        _, lower, upper = self._imputed(X, blocks, covariates, prob)
        return lower, upper

    def _imputed(self, X: Any, blocks: Any, covariates: Any, prob: float) -> list[Any]:
        given, readings = self._readings(X, blocks, covariates)
        bands = self._predictive.impute(readings[0], prob)
        tables = self._expanded(bands)
        filled = [np.where(np.isnan(given), table, given) for table in tables]
        return [self._labelled_like(X, table) for table in filled]

    def remove(
        self,
        X: Any,
        exclude: list[int],
        prob: float = 0.9,
        *,
        blocks: Any = None,
        covariates: Any = None,
    ) -> tuple[Any, Any, Any]:
        """X less the sources numbered in `exclude`, then the lower and upper credible band.

        Each comes in the form of X: for MNE's Raw, Epochs or Evoked, a copy with all its channels
        and with the fit's projectors applied. A group's numbers are in `groups_`. If the rows have
        an offset that the fit never saw, it may belong to the sources or not, and the band allows
        for both.
        """
        values, readings = self._readings(X, blocks, covariates, prob)
        excluded = marked(exclude, self.n_components_)[:, None]
        if not excluded.any():  # not even a clipped or stuck cell changes
            recorded = self._new_table(X).values
            same = [self._labelled_like(X, recorded.copy()) for _ in range(3)]
            return same[0], same[1], same[2]
        kept, expansion = self.data_.channels, self.data_.expansion

        def band(rows: GivenRows, offset: Any = 0) -> np.ndarray:
            given, centred = values.copy(), rows._replace(values=rows.values - offset)
            found = self._rows_posterior.combined(
                centred, lambda A: -(A * excluded) @ expansion, prob
            )
            if self.data_.reduction is None:
                given[:, kept] = np.where(np.isnan(rows.values), given.take(kept, 1), rows.values)
            else:
                size = np.sqrt(self._rows_posterior.source_mean(centred) ** 2 @ excluded)
                margin = ndtri((1 + prob) / 2) * size * self.data_.loading_error
                found[1:] = found[0] + [[[-1]], [[1]]] * np.hypot(found[1:] - found[0], margin)
            found += given
            return found

        bands = [band(rows) for rows in readings]
        level = levels(self.posterior_).mean(axis=(0, 1))
        deviations = readings[0].values - level[0] - readings[0].design @ level[1:]
        offset = clear_offset(deviations, self.components_ @ expansion.T)
        bands += [band(readings[0], offset)] if offset.any() else []
        cleaned, lower, upper = (self._labelled_like(X, x) for x in (bands[0][0], *envelope(bands)))
        return cleaned, lower, upper

    def _expanded(self, band: np.ndarray) -> list[np.ndarray]:
        """A centre and two bounds for the fitted channels, as those for all the channels.

        The bounds are conservative for a channel that is a sum of others.
        """
        expansion = self.data_.expansion
        rising, falling = np.maximum(expansion, 0), np.minimum(expansion, 0)
        centre, lower, upper = np.nan_to_num(band)
        bounds = [lower @ rising + upper @ falling, upper @ rising + lower @ falling]
        return [table + self.data_.offset for table in (centre @ expansion, *bounds)]
