"""MICA as a scikit-learn estimator."""

import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bica.base import ICAEstimator
from bica.densities.table import TabulatedDensity
from bica.mica.fit import MAX_ITER, RESTARTS, solve

# A source is told from a Gaussian if its density gains this much log-likelihood, net of AIC's
# penalty. The search for independence lets true Gaussians gain a little by chance.
_LEAST_GAIN = 3.0


class GaussianSourcesWarning(UserWarning):
    """Several sources look Gaussian, so the data may not decide how they are mixed."""


class MICA(ICAEstimator):
    """ICA by maximum likelihood, with each source's density learned as a Gaussian mixture.

    This is the estimator of Eloyan (2010, chapter 4). It has no model of noise and gives no
    intervals; `BICA` has both. Sources have unit variance, and are signed and ordered by
    `bica.identify.identifying_form`.

    Parameters
    ----------
    n_components : int, optional
        The number of sources; by default the rank of the data. Fewer are sought among the
        leading principal components of the standardised channels.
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
        Each source's density, with `pdf`, `log_pdf`, `cdf`, `score_function` and `sample`.
    n_components_, n_iter_ : int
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
        n_components: int | None = None,
        *,
        restarts: int = RESTARTS,
        max_iter: int = MAX_ITER,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.restarts = restarts
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Separate X, of shape (rows, channels)."""
        self._check_settings()
        screened = self._screen(X)
        values, mean = screened.values, screened.values.mean(axis=0)
        rng = np.random.default_rng(self.random_state)
        count = self.n_components or values.shape[1]
        solution = solve(values, count, rng, self.restarts, self.max_iter)
        self._set_solution(screened, solution.mixing, solution.components, mean)
        self.n_iter_, self.converged_ = solution.steps, solution.converged

        fitted = [TabulatedDensity(source) for source in solution.components @ (values - mean).T]
        self.densities_ = [density.mixture for density in fitted]
        if not self.converged_:
            self._warn_unconverged()
        gaussian_cost = (1 + np.log(2 * np.pi)) / 2
        self._warn_if_gaussian(len(values) * (gaussian_cost - np.array([d.cost for d in fitted])))
        return self

    def _check_settings(self) -> None:
        if isinstance(self.n_components, str):
            raise ValueError(
                f"MICA needs n_components to be a count or None, not {self.n_components!r}. "
                "BICA(n_components='auto') can choose the count."
            )
        for name, least in [("restarts", 0), ("max_iter", 1)]:
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}.")

    def _warn_unconverged(self) -> None:
        advice = "Raise max_iter, or ask" if self.n_iter_ == self.max_iter else "Ask"
        warnings.warn(
            f"MICA stopped after {self.n_iter_} steps without converging. {advice} for fewer "
            "sources with n_components. Slow drifts also hinder it: high-pass a recording first.",
            ConvergenceWarning,
            stacklevel=3,
        )

    def _warn_if_gaussian(self, gains: np.ndarray) -> None:
        names = self.get_feature_names_out()[gains < _LEAST_GAIN]
        if len(names) > 1:
            warnings.warn(
                f"Sources {', '.join(names)} can hardly be told from Gaussian noise, and ICA "
                "cannot separate Gaussian sources from each other. Use more rows or a smaller "
                "n_components, or fit BICA, which says of each source whether it is identified.",
                GaussianSourcesWarning,
                stacklevel=3,
            )
