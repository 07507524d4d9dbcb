"""MICA as a scikit-learn estimator."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bica import autoregression as ar
from bica.arguments import check_count
from bica.base import ICAEstimator
from bica.data.principal import source_count
from bica.data.sensors import read_gauges, restored
from bica.densities.gaussianity import looks_gaussian, shape_gains
from bica.densities.table import TabulatedDensity
from bica.mica.fit import MAX_ITER, RESTARTS, ROUGH, Separator


class GaussianSourcesWarning(UserWarning):
    """Several sources look Gaussian, so the data may not decide how they are mixed."""


class MICA(ICAEstimator):
    """ICA by maximum likelihood, with each source's density learned as a Gaussian mixture.

    This is the estimator of Eloyan (2010, chapter 4). It has no model of noise and gives no
    intervals; `BICA` has both. Sources have unit variance, and are signed and ordered by
    `bica.identify.identifying_form`.

    Parameters
    ----------
    n_components : int or float, optional
        The number of sources; by default the rank of the data. Fewer are sought among the
        leading principal components of the standardised channels. A share such as 0.99 asks for
        as many as it takes to hold that share of the variance.
    picks : str, list or slice, optional
        The channels to fit, as in MNE: names, positions or, for a recording, types. By default
        they are a table's columns, or a recording's good data channels. `fit` also takes it.
    lags : int or "auto"
        How many earlier rows predict a source. The densities are then those of what the
        prediction misses, and sources that differ in spectrum are separated even if they are
        Gaussian. Use "auto" for a recording. 0 takes the rows as independent, as the thesis does.
    restarts : int
        Random starts to try, beside a fixed one, in the search for the best optimum.
    max_iter : int
        The most quasi-Newton steps to take.
    random_state : int or Generator, optional
        Seeds the restarts.

    Attributes
    ----------
    mixing_ : ndarray of shape (channels, sources)
    components_ : ndarray of shape (sources, channels)
    mean_ : ndarray of shape (channels,)
    densities_ : list of KernelMixture
        Each source's density, or with lags its standardised innovations', with
        `pdf`, `log_pdf`, `cdf`, `score_function` and `sample`.
    filters_ : ndarray of shape (sources, lags)
        Each source's autoregressive coefficients.
    n_components_, lags_, n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> from bica import amari_error, simulate
    >>> mixture = simulate("I(c)", random_state=0)
    >>> amari_error(MICA().fit(mixture.X).mixing_, mixture.mixing) < 0.05
    True
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        picks: Any = None,
        lags: int | str = 0,
        restarts: int = RESTARTS,
        max_iter: int = MAX_ITER,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.picks = picks
        self.lags = lags
        self.restarts = restarts
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: None = None, *, picks: Any = None) -> Self:
        """Separate X, of shape (rows, channels)."""
        self._check_settings()
        screened = self._screen(X, picks)
        gauges = read_gauges(screened.values)
        self.notes_ += gauges.notes(screened.kept_names)
        values = restored(screened.values, gauges)
        mean = np.where(gauges.clipped(screened.values), values, screened.values).mean(axis=0)
        rng = np.random.default_rng(self.random_state)
        count = int(source_count(screened, self.n_components) or values.shape[1])
        runs = ar.stretches(screened.rows, screened.epochs)
        ar.check_lags(self.lags, runs)
        lags = 0 if self.lags == "auto" and ar.is_sorted(screened.values) else self.lags
        separator = Separator(values, count, lags, runs)
        if lags == "auto" and separator.lags:
            rough = separator.solve(rng, self.restarts, self.max_iter, tolerance=ROUGH)
            separator.choose_lags(rough.components)
            solution = separator.climb(rough.components @ separator.dewhitener, self.max_iter)
        else:
            solution = separator.solve(rng, self.restarts, self.max_iter)
        self.lags_, self.filters_ = separator.lags, solution.filters
        self._set_solution(screened, solution.mixing, solution.components, mean)
        self.n_iter_, self.converged_ = solution.steps, solution.converged

        sources = solution.components @ (values - mean).T
        z = ar.innovations(sources, self.filters_, ar.spans_of(runs, self.lags_))
        fitted = [TabulatedDensity(series / series.std()) for series in z]
        self.densities_ = [density.mixture for density in fitted]
        if not self.converged_:
            self._warn_unconverged()
        gaussian = looks_gaussian(shape_gains(fitted, z.shape[1]))
        spectra = ar.own_autocovariances(sources, runs, self.lags_)
        self._warn_if_gaussian(gaussian, ar.spectral_distances(spectra, z.shape[1]))
        return self

    def _check_settings(self) -> None:
        if isinstance(self.n_components, str):
            raise ValueError(
                f"MICA needs n_components to be a count or None, not {self.n_components!r}. "
                "BICA(n_components='auto') can choose the count."
            )
        check_count("restarts", self.restarts, 0)
        check_count("max_iter", self.max_iter)

    def _warn_unconverged(self) -> None:
        advice = "Raise max_iter, or ask" if self.n_iter_ == self.max_iter else "Ask"
        warnings.warn(
            f"MICA stopped after {self.n_iter_} steps without converging. {advice} for fewer "
            "sources with n_components. Slow drifts also hinder it: high-pass a recording first.",
            ConvergenceWarning,
            stacklevel=3,
        )

    def _warn_if_gaussian(self, gaussian: np.ndarray, distances: np.ndarray) -> None:
        names = self.get_feature_names_out()[ar.alike(gaussian, distances)]
        if len(names) > 1:
            warnings.warn(
                f"Sources {', '.join(names)} can hardly be told from Gaussian noise, and ICA "
                "cannot separate Gaussian sources from each other. Use more rows or a smaller "
                "n_components, or fit BICA, which says of each source whether it is identified.",
                GaussianSourcesWarning,
                stacklevel=3,
            )
