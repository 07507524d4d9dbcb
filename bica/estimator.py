"""BICA: the Bayesian estimator, over `build_model` and `sample`."""

import os
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from bica.arguments import check_count
from bica.base import ICAEstimator
from bica.covariates import covariate_table
from bica.data.limits import require_memory
from bica.data.screened import Screened
from bica.gaps.within_rows import gaussian_completion
from bica.model.restrictions import restriction_table
from bica.model.settings import Hyperparameters
from bica.model.spec import ModelSpec
from bica.posterior.blocks import GivenRows, levels
from bica.posterior.checks import Checks
from bica.posterior.labels import channel_units, typical_turn, unshrinking
from bica.posterior.readings import TableReader, clear_offset, envelope
from bica.posterior.rows import (
    RowsPosterior,
    fitted_rows,
    log_likelihood_group,
    rows_posterior,
    thinning,
)
from bica.posterior.sources import marked
from bica.posterior.storage import read_fit, read_spec, write_fit
from bica.summary import Summary, summarise
from bica.trust.convergence import Convergence, assess

_USER_PRIOR = "user"  # what a saved fit records in place of a function


class BICA(ICAEstimator):
    """Bayesian independent component analysis: x = mean + s A + noise.

    Parameters
    ----------
    n_components, prior, restrictions, lags, noise, thin
        As in `bica.build_model`.
    picks : str, list or slice, optional
        The channels to fit, as in MNE: names, positions or, for a recording, types. By default
        they are a table's columns, or a recording's good data channels. `fit` also takes it.
    blocks : int, optional
        Let each source's scale and weights vary between this many consecutive blocks of rows.
        Labels for the rows go to `fit`.
    hyperparameters : dict, optional
        Fields of `bica.model.settings.Hyperparameters`.
    draws, max_draws, tune, chains, correction, n_jobs, random_state, progressbar
        As in `bica.sample`.

    Attributes
    ----------
    mixing_ : ndarray of shape (channels, sources)
        The posterior mean, in the data's units, for sources of unit variance. Sources that are
        not identified would average towards zero, so they are scaled back, here and in `transform`.
    components_ : ndarray of shape (sources, channels)
        The linear unmixing. `transform` is the posterior mean, which is better under noise.
    mean_, noise_variance_ : ndarray of shape (channels,)
        Without a noise term, the latter is the variance that the sources leave unexplained.
    coefficients_ : ndarray of shape (channels, covariates)
        The posterior mean. With covariates, `mean_` is the intercept.
    lags_ : int
    noise_ : "none", "shared" or "channel"
        The model that was fitted, whether given or chosen.
    filters_ : ndarray of shape (sources, lags)
        The posterior mean of each source's autoregressive coefficients.
    converged_ : bool
        At least one source or group is identified, and the chains met their goals for sigma and
        for every source that is.
    identified_ : ndarray of bool, one for each source
    verdicts_ : pandas.DataFrame
        Why each source is or is not identified, its chance of recurring, and its group.
    groups_ : pandas.DataFrame
        Each set of sources that are known only together, and whether its subspace is identified.
    assumptions_ : pandas.DataFrame
        For each assumption that could be checked: the size of the departure from it, whether that
        matters, and for which sources and channels.
    evidence_ : dict
        With `n_components="auto"`, the log evidence of each count tried, against the best.
    block_names_ : list
        The label of each block.
    data_ : bica.data.screened.Screened
        The rows and channels that were kept, and the way back to the whole table.
    idata_ : xarray.DataTree
        The draws, as `pm.sample` would return them. `posterior_` is its posterior group.
    model_ : pymc.Model
    spec_ : bica.model.spec.ModelSpec
        The description of the model that was fitted.

    See `bica.base.ICAEstimator` for the attributes that describe the data.

    Examples
    --------
    >>> from bica import BICA, simulate
    >>> fit = BICA(random_state=0, progressbar=False).fit(simulate(random_state=0).X)
    >>> fit.converged_
    True
    """

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        picks: Any = None,
        prior: Any = "normal",
        restrictions: Any = None,
        lags: int | str = "auto",
        noise: str = "auto",
        blocks: int | None = None,
        thin: int | str = "auto",
        hyperparameters: dict[str, Any] | None = None,
        draws: int | None = None,
        max_draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        correction: bool = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        progressbar: bool = True,
    ) -> None:
        self.n_components = n_components
        self.picks = picks
        self.prior = prior
        self.restrictions = restrictions
        self.lags = lags
        self.noise = noise
        self.blocks = blocks
        self.thin = thin
        self.hyperparameters = hyperparameters
        self.draws = draws
        self.max_draws = max_draws
        self.tune = tune
        self.chains = chains
        self.correction = correction
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progressbar = progressbar

    def fit(
        self,
        X: Any,
        y: None = None,
        *,
        blocks: Any = None,
        covariates: Any = None,
        picks: Any = None,
    ) -> Self:
        """Sample the posterior for X, of shape (rows, channels). NaN marks a missing cell.

        `blocks` gives one label for each row, such as its recording or trial. `covariates`, of shape
        (rows, covariates), are regressors in the mean. `picks` replaces the estimator's own.
        """
        # Imported here, so that loading and using a saved fit does not wait for PyMC.
        from bica.inference import check_counts, run
        from bica.pilot.build import build_model
        from bica.pilot.rows import row_blocks

        counts = {name: getattr(self, name) for name in ("draws", "max_draws", "tune", "chains")}
        check_counts(**counts)
        screened = self._screen(X, picks, allow_missing=True)
        rng = np.random.default_rng(self.random_state)
        options = {"prior": self.prior, "lags": self.lags, "noise": self.noise, "thin": self.thin}
        options |= {"blocks": self.blocks if blocks is None else blocks}
        options |= {"restrictions": self.restrictions, "covariates": covariates}
        options |= self.hyperparameters or {}
        block_of_row, names = row_blocks(screened, self.blocks, blocks)
        model = build_model(screened, self.n_components, random_state=rng, **options)
        idata, convergence = run(model, counts, self.correction, self.n_jobs, rng, self.progressbar)
        self._set_posterior(screened, model.spec, idata, convergence)
        self._model: Any = model
        self._row_blocks, self.block_names_ = block_of_row, names
        self._covariates = None
        if covariates is not None:
            self._covariates = covariate_table(covariates, len(screened.index)).to_numpy()
        return self

    def _set_posterior(
        self, screened: Screened, spec: ModelSpec, idata: Any, convergence: Convergence
    ) -> None:
        self.data_, self.spec_, self.idata_, self.convergence_ = screened, spec, idata, convergence
        self._checks: Checks | None = None
        posterior, self.identified_ = self.posterior_, convergence.identified
        self.converged_ = bool(convergence.converged and convergence.informative)
        self.evidence_, self.lags_, self.noise_ = spec.findings.evidence, spec.lags, "none"
        self.filters_ = np.zeros((len(self.identified_), 0))
        if spec.lags:
            self.filters_ = posterior["filter"].mean(("chain", "draw")).to_numpy()
        if "sigma" in posterior:
            own = "channel" in posterior["sigma"].dims and "group_sigma" not in posterior
            self.noise_ = "channel" if own else "shared"

        draws, mean = posterior["A"].to_numpy(), posterior["mean"].to_numpy().mean(axis=(0, 1))
        units, gaussian = channel_units(posterior), spec.findings.near_gaussian
        scaling = unshrinking(draws, units, ~self.identified_)
        turn = typical_turn(draws, scaling @ draws.mean(axis=(0, 1)), units, gaussian)
        self._unshrinking = turn @ scaling
        A, unmixing, noise = self._rows_posterior.point_estimate()
        self._set_solution(screened, A.T, unmixing, mean)
        self.coefficients_ = np.zeros((len(self.mean_), 0))
        if "coefficients" in posterior:
            coefficients = posterior["coefficients"].to_numpy().mean(axis=(0, 1))
            self.coefficients_ = (coefficients @ screened.expansion).T
        self.noise_variance_ = _noise_variances(screened, unmixing.T @ A, noise)
        power = (draws**2).mean(axis=(0, 1))
        shares = (power / (power.sum(axis=0) + np.diag(noise))).mean(axis=1)
        self.verdicts_ = self.convergence_.table(shares)
        _, self.groups_, self.assumptions_, _ = convergence.verdicts

    @property
    def model_(self) -> Any:
        """The PyMC model. After `load` or unpickling it is rebuilt from `spec_`."""
        check_is_fitted(self)
        if self._model is None:
            if self.prior == _USER_PRIOR:
                raise AttributeError(
                    "A saved fit holds no code, so a model with your own prior cannot be rebuilt "
                    "until you give that function again, with set_params(prior=...)."
                )
            from bica.model.graph import ICAModel

            own = self.spec_.prior == _USER_PRIOR
            self._model = ICAModel(replace(self.spec_, prior=self.prior) if own else self.spec_)
        return self._model

    @property
    def posterior_(self) -> xr.Dataset:
        """The posterior group of `idata_`, as a Dataset."""
        check_is_fitted(self, "idata_")
        return self.idata_["posterior"].to_dataset()

    @property
    def _rows_posterior(self) -> RowsPosterior:
        return rows_posterior(self.spec_, self.posterior_, self.n_jobs, self._unshrinking)

    @property
    def _reader(self) -> TableReader:
        return TableReader(
            self.data_, self.spec_, self._row_blocks, self.block_names_, self._covariates
        )

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_model": None, "_checks": None} if "_model" in state else state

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
        return self._rows_posterior.log_predictive(self._given(X, blocks, covariates))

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
        bands = self._rows_posterior.impute(readings[0], prob)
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
            same = [self._labelled_like(X, self._new_table(X).values.copy()) for _ in range(3)]
            return same[0], same[1], same[2]
        kept, expansion = self.data_.channels, self.data_.expansion

        def band(rows: GivenRows, offset: Any = 0) -> np.ndarray:
            given, centred = values.copy(), rows._replace(values=rows.values - offset)
            if self.data_.reduction is None:
                given[:, kept] = np.where(np.isnan(rows.values), given[:, kept], rows.values)
            return given + self._rows_posterior.combined(
                centred, lambda A: -(A * excluded) @ expansion, prob
            )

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

    def with_log_likelihood(self, draws: int | None = None) -> Any:
        """`idata_` thinned to about that many draws, with each fitted row's log-likelihood under
        each of them: what `az.loo` and `az.compare` take. By default there are 1000, falling
        to 100 as the fitted rows times the sources rise from 50,000 to 500,000."""
        kept = thinning(self.posterior_, len(self.spec_.rows.block), draws)
        thinned = self.idata_.isel(draw=kept, missing_dims="ignore")
        posterior = thinned["posterior"].to_dataset()
        thinned["log_likelihood"] = log_likelihood_group(self.spec_, posterior, self.n_jobs)
        return thinned

    def mixing_draws(self) -> xr.DataArray:
        """Draws of A (chain, draw, source, channel) for all channels, even those set aside."""
        A = self.posterior_["A"]
        size = 8 * A[..., 0].size * len(self.channel_names_)
        require_memory(size, "Expanding the draws to every channel", "Fit with fewer draws.")
        coords = {**A.coords, "channel": self.channel_names_}
        return xr.DataArray(A.to_numpy() @ self.data_.expansion, coords, A.dims, name="A")

    def predictive_checks(self) -> Checks:
        """The unmixed data beside replicates from the posterior, and where they differ."""
        check_is_fitted(self, "idata_")
        if self._checks is None:  # the summary and several figures all use them
            self._checks = self._rows_posterior.predictive_checks(fitted_rows(self.spec_))
        return self._checks

    def summary(self, prob: float = 0.9) -> Summary:
        """The verdict in plain words, with tables of the sources, the mixing and the noise."""
        A, found = (
            self.mixing_draws(),
            (self.convergence_, self.verdicts_, self.predictive_checks()),
        )
        return summarise(self.spec_, self.idata_, A, len(self.index_), *found, prob)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole fit to one netCDF file, for `bica.load` or ArviZ."""
        check_is_fitted(self)
        parameters = self.get_params()
        if callable(self.prior):
            parameters["prior"] = _USER_PRIOR
        if self.restrictions is not None:
            parameters["restrictions"] = restriction_table(self.restrictions, self.channel_names_)
        if self.picks is not None:
            parameters["picks"] = self.channel_names_
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        settings = {"parameters": parameters, "hyperparameters": asdict(self.spec_.hyper)}
        settings["blocks"] = [str(name) for name in self.block_names_]
        table = self.data_.to_dataset().assign(row_block=("kept_row", self._row_blocks))
        if self._covariates is not None:
            table["row_covariates"] = ("any_row", "covariate"), self._covariates
        write_fit(path, self.idata_, table, settings)


def _noise_variances(data: Screened, explained: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A channel that was set aside has no noise of its own in the model, and that of the channels
    which it follows from may cancel in it, as under an average reference. So it gets the variance
    that the sources leave in it. `explained` maps a row to the sources' part of it."""
    variances = np.zeros(len(data.channel_names))
    if len(data.channels) < len(variances):
        left = (np.eye(len(noise)) - explained) @ data.expansion
        variances = (gaussian_completion(data.values)[2] @ left * left).sum(axis=0)
    variances[data.channels] = np.diag(noise)
    return variances + data.unreduced_variance


def load(path: str | os.PathLike[str]) -> BICA:
    """Open a fit that `BICA.save` or `bica fit` wrote. No code in the file is run."""
    groups, table, settings = read_fit(path)
    fit, screened = BICA(**settings["parameters"]), Screened.from_dataset(table)
    fit._record(screened)
    spec, unsettled = read_spec(groups, fit.prior, Hyperparameters(**settings["hyperparameters"]))
    diverging, fit._model = groups["sample_stats"]["diverging"].to_numpy(), None
    convergence = assess(groups["posterior"], diverging, spec, unsettled)
    fit._set_posterior(screened, spec, xr.DataTree.from_dict(groups), convergence)
    fit._row_blocks, fit.block_names_ = table["row_block"].to_numpy(), settings["blocks"]
    fit._covariates = table["row_covariates"].to_numpy() if "row_covariates" in table else None
    return fit
