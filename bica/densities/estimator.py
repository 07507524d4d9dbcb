"""Chapter 3's density estimator."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from bica.arguments import check_choice, check_count, check_probability
from bica.densities.em import bin_linearly, constrained_weights
from bica.densities.kernels import KERNELS, KernelMixture, kernel_expectations, kernel_matrix
from bica.densities.knots import even_knots, knot_counts, nested_knots, smooth_asinh_knots

_GRIDS = {"even": even_knots, "asinh": smooth_asinh_knots, "nested": nested_knots}
_MOST_KNOTS = 150  # bounds the time of the search over counts
_MOST_POINTS = 2000  # a larger sample is binned to about this many


class _Sample(NamedTuple):
    """The data as points with shares of the whole, with a robust centre and scale."""

    points: np.ndarray
    shares: np.ndarray
    size: int
    centre: float
    scale: float


class _Fit(NamedTuple):
    mixture: KernelMixture
    steps: int
    log_pdf: np.ndarray
    aic: float


class MixtureDensity(DensityMixin, BaseEstimator):
    """The density of one variable, as a mixture of kernels that has given moments.

    Knots span the sample, and their weights are fitted by constrained EM (Eloyan 2010,
    chapter 3).

    Parameters
    ----------
    n_knots : int, "average", "aic" or "test"
        The number of knots, or the rule for it. "aic" picks the count with the least AIC, and
        "average" blends the fits near that one by their Akaike weights. "test" is the stopping
        test of section 3.4, which tends to stop too early on multimodal data.
    mean, variance : float, "sample" or None
        The value that the density must have: known, the sample's, or free. A variance can be
        held only together with the mean.
    moments : sequence of (function, float), optional
        Further constraints E function(x) = value (equation 3.18). Each function takes a number.
    kernel : {"gaussian", "biweight"}
        The biweight has compact support.
    grid : {"auto", "even", "asinh", "nested"}
        The knots' spacing. "asinh" widens the gaps in the tails, and "nested" is the sieve of
        Table 3.1. "auto" is "nested" under the test, and otherwise lets AIC judge between
        the other two.
    min_knots : int
        The count at which a rule starts.
    alpha : float
        The level of the stopping test.

    Attributes
    ----------
    knots_, bandwidths_, weights_ : ndarray of shape (kernels,)
        Each kernel's mean, sd and weight. An average holds the kernels of several fits.
    n_knots_, n_iter_ : int
        The number of knots in the best fit, and the EM steps that it took.

    Examples
    --------
    >>> values = np.random.default_rng(0).standard_normal(500)
    >>> density = MixtureDensity(mean=0, variance=1).fit(values)
    >>> float(density.cdf([0]).round(1)[0])
    0.5
    """

    def __init__(
        self,
        n_knots: int | str = "average",
        *,
        mean: float | str | None = "sample",
        variance: float | str | None = "sample",
        moments: Sequence[tuple[Callable[[float], float], float]] | None = None,
        kernel: str = "gaussian",
        grid: str = "auto",
        min_knots: int = 4,
        alpha: float = 0.05,
    ) -> None:
        self.n_knots = n_knots
        self.mean = mean
        self.variance = variance
        self.moments = moments
        self.kernel = kernel
        self.grid = grid
        self.min_knots = min_knots
        self.alpha = alpha

    def fit(self, X: ArrayLike, y: None = None) -> Self:
        """Fit the density to X, of shape (rows,) or (rows, 1)."""
        self._check_settings()
        values = _one_variable(X, min_rows=2)
        if np.ptp(values) == 0:
            raise ValueError(f"Every value is {values[0]:g}. A density needs values that differ.")
        sample = _summarise(values)
        fits = self._fits(sample, *self._targets(values))
        chosen = _stop_by_test(fits, sample, self.alpha) if self.n_knots == "test" else [*fits]
        if not chosen:
            raise ValueError(
                f"No weights on knots from {values.min():g} to {values.max():g} meet the "
                f"constraints. Check them against the sample's mean {values.mean():g} and "
                f"variance {values.var():g}, allow more knots, or set one to None."
            )
        best = min(chosen, key=lambda fit: fit.aic)
        self._mixture = _akaike_average(chosen) if self.n_knots == "average" else best.mixture
        self.knots_, self.bandwidths_ = self._mixture.knots, self._mixture.bandwidths
        self.weights_ = self._mixture.weights
        self.n_knots_, self.n_iter_ = len(best.mixture.knots), best.steps
        self.n_features_in_ = 1
        return self

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """The log density at each value."""
        return self._fitted().log_pdf(_one_variable(X))

    def score(self, X: ArrayLike, y: None = None) -> float:
        """The log-likelihood of all the values."""
        return float(self.score_samples(X).sum())

    def pdf(self, X: ArrayLike) -> np.ndarray:
        """The density at each value."""
        return self._fitted().pdf(_one_variable(X))

    def cdf(self, X: ArrayLike) -> np.ndarray:
        """The distribution function at each value."""
        return self._fitted().cdf(_one_variable(X))

    def score_function(self, X: ArrayLike) -> np.ndarray:
        """The derivative of the log density at each value; NaN where the density is zero."""
        return self._fitted().score_function(_one_variable(X))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draws from the density, of shape (n_samples, 1)."""
        return self._fitted().sample(n_samples, np.random.default_rng(random_state))[:, None]

    def _fitted(self) -> KernelMixture:
        check_is_fitted(self)
        return self._mixture

    def _check_settings(self) -> None:
        check_count("n_knots", self.n_knots, 2, also=("average", "aic", "test"))
        check_count("min_knots", self.min_knots, 2)
        check_choice("kernel", self.kernel, KERNELS)
        check_choice("grid", self.grid, ["auto", *_GRIDS])
        check_probability("alpha", self.alpha)
        for name, least, kind in [("mean", -np.inf, "a"), ("variance", 0, "a positive")]:
            if not (_is_above(value := getattr(self, name), least) or value in ("sample", None)):
                raise ValueError(f"{name} must be {kind} number, 'sample' or None, not {value!r}.")
        for pair in list[Any](self.moments or ()):
            if np.shape(pair) != (2,) or not callable(pair[0]) or not _is_above(pair[1], -np.inf):
                raise ValueError(f"moments must be a list of (function, number), not of {pair!r}.")
        if self.mean is None and self.variance is not None:
            raise ValueError(
                "The variance can be held only together with the mean. Set variance=None as "
                "well, or give a mean."
            )

    def _targets(self, values: np.ndarray) -> tuple[Any, Any]:
        """The mean and variance to hold, each a number or None."""
        mean = values.mean() if self.mean == "sample" else self.mean
        return mean, np.mean((values - mean) ** 2) if self.variance == "sample" else self.variance

    def _fits(self, sample: _Sample, mean: float | None, variance: float | None) -> Iterator[_Fit]:
        """A fit for each set of knots that can meet the constraints, from the fewest knots up."""
        counts: Iterable[int]
        if self.n_knots in ("average", "aic"):
            most = min(int(5 * np.sqrt(sample.size)), _MOST_KNOTS)
            counts = knot_counts(self.min_knots, max(most, self.min_knots))
        elif self.n_knots == "test":
            counts = range(self.min_knots, self.min_knots + _MOST_KNOTS)
        else:
            counts = [int(self.n_knots)]
        automatic = ["nested"] if self.n_knots == "test" else ["even", "asinh"]

        for count, grid in product(counts, automatic if self.grid == "auto" else [self.grid]):
            knots, bandwidths = _GRIDS[grid]((sample.points - sample.centre) / sample.scale, count)
            knots, bandwidths = sample.centre + sample.scale * knots, sample.scale * bandwidths
            constraints = [np.zeros(count)]
            if mean is not None:
                constraints.append(knots - mean)
            if variance is not None:
                constraints.append((knots - mean) ** 2 + bandwidths**2 - variance)
            for function, value in self.moments or ():
                expected = kernel_expectations(function, knots, bandwidths, self.kernel)
                if not np.isfinite(expected).all():
                    raise ValueError(
                        "A function in moments gave NaN or infinity. Kernels reach beyond the "
                        "sample, so define it for every real number."
                    )
                constraints.append(expected - value)
            kernels = kernel_matrix(sample.points, knots, bandwidths, self.kernel)
            # The thesis's 1e-4 at its sample sizes, shrinking as the sampling error does.
            tolerance = 1e-3 / np.sqrt(sample.size)
            found = constrained_weights(kernels, sample.shares, np.array(constraints).T, tolerance)
            if found is not None:
                weights, steps = found
                mixture = KernelMixture(knots, bandwidths, weights, self.kernel)
                log_pdf = np.log(kernels @ weights)
                yield _Fit(
                    mixture, steps, log_pdf, 2 * (count - sample.size * sample.shares @ log_pdf)
                )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = True
        return tags


def _is_above(value: Any, least: float) -> bool:
    return isinstance(value, Real) and least < float(value) < np.inf


def _one_variable(X: ArrayLike, min_rows: int = 1) -> np.ndarray:
    values = check_array(
        [X] if np.isscalar(X) else X, ensure_2d=False, dtype=np.float64, ensure_min_samples=min_rows
    )
    if values.size != len(values):
        raise ValueError(
            f"MixtureDensity models one variable, but X has {values.shape[1]} columns. "
            "Give it one column at a time."
        )
    return values.ravel()


def _summarise(values: np.ndarray) -> _Sample:
    centre = float(np.median(values))
    # The floor keeps the scale usable when most values are tied.
    scale = max(stats.iqr(values, scale="normal"), 1e-3 * values.std())
    if len(values) <= _MOST_POINTS:
        return _Sample(values, np.full(len(values), 1 / len(values)), len(values), centre, scale)
    scaled = (values - centre) / scale
    nodes = [grid(scaled, _MOST_POINTS // 2)[0] for grid in (even_knots, smooth_asinh_knots)]
    points = np.union1d(nodes[0], nodes[1][1:-1])
    shares = bin_linearly(scaled, points)
    return _Sample(
        centre + scale * points[shares > 0], shares[shares > 0], len(values), centre, scale
    )


def _akaike_average(fits: list[_Fit]) -> KernelMixture:
    """The constraints are linear in the density, so an average of fits meets them too."""
    support = special.softmax([-fit.aic / 2 for fit in fits])
    kernels = [
        (fit.mixture.knots, fit.mixture.bandwidths, share * fit.mixture.weights)
        for fit, share in zip(fits, support, strict=True)
        if share > 0.01 * support.max()
    ]
    knots, bandwidths, weights = np.hstack(kernels)
    order = np.argsort(knots)
    return KernelMixture(
        knots[order], bandwidths[order], weights[order] / weights.sum(), fits[0].mixture.kernel
    )


def _stop_by_test(fits: Iterator[_Fit], sample: _Sample, alpha: float) -> list[_Fit]:
    """Equation 3.16: a list of the first fit that the next does not better significantly."""
    current: list[_Fit] = []
    for following in fits:
        if current:
            gains = following.log_pdf - current[0].log_pdf
            gain = sample.shares @ gains
            error = np.sqrt(sample.shares @ (gains - gain) ** 2 / (sample.size - 1))
            if gain <= stats.norm.isf(alpha) * error:
                break
        current = [following]
    return current
