"""BICA: the Bayesian estimator, over `build_model` and `sample`."""

import os
from dataclasses import asdict, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.utils.validation import check_is_fitted

from bica.covariates import covariate_table
from bica.data.limits import require_memory
from bica.data.screened import Screened
from bica.gaps.within_rows import gaussian_completion
from bica.model.restrictions import restriction_table
from bica.model.settings import Hyperparameters
from bica.model.spec import FittedRows, ModelSpec
from bica.posterior.checks import Checks
from bica.posterior.labels import channel_units, typical_turn, unshrinking, without_bias
from bica.posterior.rows import (
    fitted_rows,
    log_likelihood_group,
    rows_posterior,
    thinning,
)
from bica.posterior.storage import read_fit, read_spec, write_fit
from bica.row_methods import RowMethods
from bica.summary import Summary, summarise
from bica.trust.convergence import Convergence, assess

_USER_PRIOR = "user"  # what a saved fit records in place of a function


class BICA(RowMethods):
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

        `blocks` gives one label for each row, such as its recording or trial. `covariates`, of
        shape (rows, covariates), are regressors in the mean. `picks` replaces the estimator's own.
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

        draws = without_bias(posterior)["A"].to_numpy()
        mean = posterior["mean"].to_numpy().mean(axis=(0, 1))
        units, gaussian = channel_units(posterior), spec.findings.near_gaussian
        scaling = unshrinking(draws, units, ~self.identified_)
        turn = typical_turn(draws, scaling @ draws.mean(axis=(0, 1)), units, gaussian)
        # Blending the rows of A would break any restrictions on them.
        self._unshrinking = turn @ scaling if spec.restrictions is None else np.eye(len(turn))
        self._first_posterior = rows_posterior(spec, posterior, self.n_jobs, self._unshrinking)
        A, unmixing, noise = self._first_posterior.point_estimate()
        self._set_solution(screened, A.T, unmixing, mean)
        self.coefficients_ = np.zeros((len(self.mean_), 0))
        if "coefficients" in posterior:
            coefficients = posterior["coefficients"].to_numpy().mean(axis=(0, 1))
            self.coefficients_ = (coefficients @ screened.expansion).T
        self.noise_variance_ = _noise_variances(screened, spec.rows, unmixing.T @ A, noise)
        power = (draws**2).mean(axis=(0, 1))
        shares = (power / (power.sum(axis=0) + np.diag(noise))).mean(axis=1)
        self.verdicts_ = self.convergence_.table(shares)
        _, self.groups_, self.assumptions_ = convergence.verdicts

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

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_model": None, "_checks": None} if "_model" in state else state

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
        return xr.DataArray(self.data_.expanded(A.to_numpy()), coords, A.dims, name="A")

    def predictive_checks(self) -> Checks:
        """The unmixed data beside replicates from the posterior, and where they differ."""
        check_is_fitted(self, "idata_")
        if self._checks is None:  # the summary and several figures all use them
            self._checks = self._predictive.predictive_checks(fitted_rows(self.spec_))
        return self._checks

    def summary(self, prob: float = 0.9) -> Summary:
        """The verdict in plain words, with tables of the sources, the mixing and the noise."""
        A, found = (
            self.mixing_draws(),
            (self.convergence_, self.verdicts_, self.predictive_checks()),
        )
        return summarise(self.spec_, self.idata_, A, self.data_, *found, prob)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole fit to one netCDF file, for `bica.load` or ArviZ."""
        check_is_fitted(self)
        parameters = self.get_params()
        if not isinstance(self.prior, str):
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


def _noise_variances(
    data: Screened, rows: FittedRows, explained: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """A channel that was set aside has no noise of its own in the model, and that of the channels
    which it follows from may cancel in it, as under an average reference. So it gets the variance
    that the sources leave in it. `explained` maps a row to the sources' part of it."""
    variances = np.zeros(len(data.channel_names))
    if len(data.channels) < len(variances):
        left = (np.eye(len(noise)) - explained) @ data.expansion
        variances = (gaussian_completion(rows.values - rows.trend)[2] @ left * left).sum(axis=0)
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
