"""BICA: the Bayesian estimator, over `build_model` and `sample`."""

import json
import os
from dataclasses import asdict
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from bica.base import ICAEstimator
from bica.data.screening import Screened
from bica.model.settings import Hyperparameters
from bica.posterior import sources
from bica.posterior.checks import Checks, predictive_checks
from bica.posterior.containers import to_arviz, to_groups
from bica.posterior.convergence import Convergence, assess
from bica.posterior.storage import read_fit, write_fit
from bica.posterior.summary import Summary, summarise
from bica.posterior.verdicts import noise_sd, source_verdicts

_USER_PRIOR = "user"  # what a saved fit records in place of a function


class BICA(ICAEstimator):
    """Bayesian independent component analysis: x = mean + s A + noise.

    Parameters
    ----------
    n_components, prior, noise, thin
        As in `bica.build_model`.
    hyperparameters : dict, optional
        Fields of `bica.model.settings.Hyperparameters`.
    draws, max_draws, tune, chains, n_jobs, random_state, progressbar
        As in `bica.sample`.

    Attributes
    ----------
    mixing_ : ndarray of shape (channels, sources)
        The posterior mean, in the data's units, for sources of unit variance.
    components_ : ndarray of shape (sources, channels)
        The linear unmixing. `transform` is the posterior mean, which is better under noise.
    mean_, noise_variance_ : ndarray of shape (channels,)
    converged_ : bool
        The chains met their goals, and at least one source is identified.
    identified_ : ndarray of bool, one for each source
    verdicts_ : pandas.DataFrame
        Why each source is or is not identified.
    evidence_ : dict
        With `n_components="auto"`, the log evidence of each count tried, against the best.
    data_ : bica.data.screening.Screened
        The rows and channels that were kept, and the way back to the whole table.
    idata_ : InferenceData or DataTree
    model_ : pymc.Model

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
        n_components: int | str | None = None,
        *,
        prior: Any = "normal",
        noise: str = "auto",
        thin: int | str = "auto",
        hyperparameters: dict[str, Any] | None = None,
        draws: int | None = None,
        max_draws: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        n_jobs: int | None = None,
        random_state: Any = None,
        progressbar: bool = True,
    ) -> None:
        self.n_components = n_components
        self.prior = prior
        self.noise = noise
        self.thin = thin
        self.hyperparameters = hyperparameters
        self.draws = draws
        self.max_draws = max_draws
        self.tune = tune
        self.chains = chains
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.progressbar = progressbar

    def fit(self, X: Any, y: None = None) -> Self:
        """Sample the posterior for X, of shape (rows, channels). NaN marks a missing cell."""
        # Imported here, so that loading and using a saved fit does not wait for PyMC.
        from bica.inference import check_counts, run
        from bica.model.build import build_model

        counts = {name: getattr(self, name) for name in ("draws", "max_draws", "tune", "chains")}
        check_counts(**counts)
        screened = self._screen(X, allow_missing=True)
        rng = np.random.default_rng(self.random_state)
        options = {"prior": self.prior, "noise": self.noise, "thin": self.thin}
        options |= self.hyperparameters or {}
        model = build_model(screened, self.n_components, random_state=rng, **options)
        idata, convergence = run(
            model, **counts, n_jobs=self.n_jobs, random_state=rng, progressbar=self.progressbar
        )
        self._set_posterior(screened, idata, model.record.hyper, convergence)
        self._model = model
        return self

    def _set_posterior(
        self, screened: Screened, idata: Any, hyper: Hyperparameters, convergence: Convergence | None
    ) -> None:
        self.idata_, self.data_, self._hyper, self._model = idata, screened, hyper, None
        posterior = self._posterior
        self._findings = findings = json.loads(posterior.attrs["findings"])
        diverging = idata["sample_stats"]["diverging"].to_numpy()
        self._convergence = convergence or assess(posterior, diverging, findings["near_gaussian"])
        self.verdicts_ = source_verdicts(posterior, self._convergence, findings)
        self.identified_ = (self.verdicts_["verdict"] == "identified").to_numpy()
        self.converged_ = bool(self._convergence.converged and self.identified_.any())
        self.evidence_ = dict(findings["evidence"])

        A, mean = (posterior[name].to_numpy().mean(axis=(0, 1)) for name in ("A", "mean"))
        noise = noise_sd(posterior)
        self._set_solution(screened, A.T, np.linalg.pinv((A / noise).T) / noise, mean)
        self.noise_variance_ = noise**2 @ screened.expansion**2

    @property
    def model_(self) -> Any:
        """The PyMC model. After `load` or unpickling it is rebuilt from the stored constants."""
        check_is_fitted(self)
        if self._model is None:
            if self.prior == _USER_PRIOR:
                raise AttributeError(
                    "A saved fit holds no code, so a model with your own prior cannot be rebuilt "
                    "until you give that function again, with set_params(prior=...)."
                )
            from bica.model.build import Findings, rebuild_model

            stored = to_groups(self.idata_)["constant_data"]
            constants = {str(name): array.to_numpy() for name, array in stored.items()}
            self._model = rebuild_model(
                self.data_, constants, self.prior, self._hyper, Findings(**self._findings)
            )
        return self._model

    @property
    def _posterior(self) -> xr.Dataset:
        check_is_fitted(self, "idata_")
        return to_groups(self.idata_)["posterior"]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_model": None} if "_model" in state else state

    def _given(self, function: Any, X: Any, *arguments: Any) -> Any:
        """Call a function of `bica.posterior.sources` on the fitted channels of X."""
        values = self._new_rows(X, allow_missing=True)[:, self.kept_channels_]
        n_jobs = -1 if self.n_jobs is None else self.n_jobs
        return function(self._posterior, values, *arguments, n_jobs=n_jobs)

    def transform(self, X: Any) -> np.ndarray:
        """Each row's posterior mean of the sources, (rows, sources). Cells may be missing."""
        return self._given(sources.source_mean, X)

    def source_interval(self, X: Any, prob: float = 0.9) -> tuple[Any, Any]:
        """The lower and upper ends of each row's equal-tailed interval for the sources."""
        lower, upper = self._given(sources.source_interval, X, prob)
        if not isinstance(X, pd.DataFrame):
            return lower, upper
        names = self.get_feature_names_out()
        return pd.DataFrame(lower, X.index, names), pd.DataFrame(upper, X.index, names)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log posterior predictive density, with the sources integrated out."""
        return self._given(sources.log_predictive, X)

    def score(self, X: Any, y: None = None) -> float:
        """The mean of `score_samples`: on held-out rows, higher is better."""
        return float(self.score_samples(X).mean())

    def impute(self, X: Any) -> Any:
        """X with each missing cell filled by its posterior predictive mean."""
        return self._imputed(X, 0.9)[0]

    def impute_interval(self, X: Any, prob: float = 0.9) -> tuple[Any, Any]:
        """The lower and upper ends for each missing cell; both equal X at an observed one."""
        _, lower, upper = self._imputed(X, prob)
        return lower, upper

    def _imputed(self, X: Any, prob: float) -> list[Any]:
        given = self._new_rows(X, allow_missing=True)
        tables = self._expanded(*self._given(sources.impute, X, prob))
        filled = [np.where(np.isnan(given), table, given) for table in tables]
        return [self._labelled_like(X, table) for table in filled]

    def remove(self, X: Any, exclude: list[int], prob: float = 0.9) -> tuple[Any, Any, Any]:
        """X less the sources numbered in `exclude`, then the lower and upper credible band."""
        given = self._new_rows(X, allow_missing=True)
        kept = given[:, self.kept_channels_]
        changes = [band - kept for band in self._given(sources.removed_band, X, exclude, prob)]
        tables = self._expanded(*changes, offset=given)
        cleaned, lower, upper = (self._labelled_like(X, table) for table in tables)
        return cleaned, lower, upper

    def _expanded(
        self, centre: np.ndarray, lower: np.ndarray, upper: np.ndarray, offset: Any = None
    ) -> list[np.ndarray]:
        """A band for the fitted channels, as one for all. It is conservative for those that are
        sums of others."""
        expansion = self.data_.expansion
        offset = self.data_.offset if offset is None else offset
        rising, falling = np.maximum(expansion, 0), np.minimum(expansion, 0)
        centre, lower, upper = (np.nan_to_num(table) for table in (centre, lower, upper))
        bounds = [lower @ rising + upper @ falling, upper @ rising + lower @ falling]
        return [table + offset for table in (centre @ expansion, *bounds)]

    def with_log_likelihood(self, draws: int = 1000) -> Any:
        """`idata_` thinned to about that many draws, with each fitted row's log-likelihood under
        each of them: what `az.loo` and `az.compare` take."""
        groups, posterior = to_groups(self.idata_), self._posterior
        step = -(-posterior.sizes["chain"] * posterior.sizes["draw"] // draws)
        for name, group in groups.items():
            groups[name] = group.isel(draw=slice(None, None, step), missing_dims="ignore")
        kept, posterior = slice(None, None, self._findings["stride"]), groups["posterior"]
        values = sources.log_likelihood(posterior, self.data_.values[kept], n_jobs=self.n_jobs)
        coords = {name: posterior[name] for name in ("chain", "draw")}
        coords["row"] = self.data_.rows[kept]
        return to_arviz(groups | {"log_likelihood": xr.Dataset({"X": ([*coords], values)}, coords)})

    def mixing_draws(self) -> xr.DataArray:
        """Draws of A (chain, draw, source, channel) for all channels, even those set aside."""
        A = self._posterior["A"]
        coords = {**A.coords, "channel": self.channel_names_}
        return xr.DataArray(A.to_numpy() @ self.data_.expansion, coords, A.dims, name="A")

    def predictive_checks(self) -> Checks:
        """The unmixed data beside replicates from the posterior, and where they differ."""
        posterior = self._posterior
        values = self.data_.values[:: self._findings["stride"]]
        return predictive_checks(posterior, values, self.components_[:, self.kept_channels_])

    def summary(self, prob: float = 0.9) -> Summary:
        """The verdict in plain words, with tables of the sources, the mixing and the noise."""
        A, checks = self.mixing_draws(), self.predictive_checks()
        groups = to_groups(self.idata_)
        return summarise(groups, A, self._convergence, self.verdicts_, checks, self._findings, prob)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole fit to one netCDF file, for `bica.load` or ArviZ."""
        check_is_fitted(self)
        parameters = self.get_params()
        if callable(self.prior):
            parameters["prior"] = _USER_PRIOR
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None
        settings = {"parameters": parameters, "hyperparameters": asdict(self._hyper)}
        write_fit(path, to_groups(self.idata_), self.data_.to_dataset(), settings)


def load(path: str | os.PathLike[str]) -> BICA:
    """Open a fit that `BICA.save` or `bica fit` wrote. No code in the file is run."""
    groups, table, settings = read_fit(path)
    fit, screened = BICA(**settings["parameters"]), Screened.from_dataset(table)
    fit._record(screened)
    hyper = Hyperparameters(**settings["hyperparameters"])
    fit._set_posterior(screened, to_arviz(groups), hyper, None)
    return fit
