"""Kernels, and the density that a weighted row of them makes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats
from scipy.integrate import quad_vec

_LOG_2_PI = np.log(2 * np.pi)


class Kernel(NamedTuple):
    """A symmetric density of variance 1, which is negligible beyond `reach`."""

    log_pdf: Callable[[np.ndarray], np.ndarray]
    score: Callable[[np.ndarray], np.ndarray]
    distribution: Any
    reach: float


def _biweight_log_pdf(z: np.ndarray) -> np.ndarray:
    return special.xlogy(2, np.maximum(1 - z * z / 7, 0)) + np.log(15 / 16 / 7**0.5)


def _biweight_score(z: np.ndarray) -> np.ndarray:
    return np.divide(-4 * z, 7 - z * z, out=np.zeros_like(z), where=z * z < 7)


KERNELS = {
    "gaussian": Kernel(lambda z: -0.5 * (z * z + _LOG_2_PI), np.negative, stats.norm(), 12),
    "biweight": Kernel(
        _biweight_log_pdf, _biweight_score, stats.beta(3, 3, -(7**0.5), 2 * 7**0.5), 7**0.5
    ),
}


def kernel_matrix(
    points: ArrayLike, knots: np.ndarray, bandwidths: np.ndarray, kernel: str = "gaussian"
) -> np.ndarray:
    """Each kernel's density at each point, as (points, knots). Tiny, but never zero."""
    # Each knot's densities lie together in memory, as EM reads them.
    log_pdf = KERNELS[kernel].log_pdf(np.subtract.outer(knots, points).T / bandwidths)
    return np.exp(np.maximum(log_pdf, -200)) / bandwidths


def kernel_expectations(
    function: Callable[[float], float], knots: np.ndarray, bandwidths: np.ndarray, kernel: str
) -> np.ndarray:
    """The mean of `function` under each kernel, by adaptive quadrature, so it may have jumps."""
    reach = KERNELS[kernel].reach * bandwidths
    edges = np.r_[knots - reach, knots + reach]
    return quad_vec(
        lambda x: function(x) * kernel_matrix(x, knots, bandwidths, kernel),
        edges.min(),
        edges.max(),
        epsrel=1e-11,
        points=edges,
    )[0]


@dataclass(frozen=True)
class KernelMixture:
    """The density sum_k weights[k] K((x - knots[k]) / bandwidths[k]) / bandwidths[k].

    Each bandwidth is its kernel's sd. Methods take an array of any shape and keep that shape.
    """

    knots: np.ndarray
    bandwidths: np.ndarray
    weights: np.ndarray
    kernel: str = "gaussian"

    def log_pdf(self, values: ArrayLike) -> np.ndarray:
        """The log density, accurate far into the tails."""
        return self._map(lambda z: special.logsumexp(self._log_terms(z), axis=1), values)

    def pdf(self, values: ArrayLike) -> np.ndarray:
        """The density."""
        return np.exp(self.log_pdf(values))

    def cdf(self, values: ArrayLike) -> np.ndarray:
        """The distribution function."""
        return self._map(lambda z: KERNELS[self.kernel].distribution.cdf(z) @ self.weights, values)

    def score_function(self, values: ArrayLike) -> np.ndarray:
        """The derivative of the log density; NaN where the density is zero."""

        def score(z: np.ndarray) -> np.ndarray:
            responsibilities = special.softmax(self._log_terms(z), axis=1)
            return (responsibilities * KERNELS[self.kernel].score(z)) @ (1 / self.bandwidths)

        with np.errstate(invalid="ignore"):
            return self._map(score, values)

    def sample(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws."""
        chosen = rng.choice(len(self.knots), size, p=self.weights)
        offsets = KERNELS[self.kernel].distribution.rvs(size, random_state=rng)
        return self.knots[chosen] + self.bandwidths[chosen] * offsets

    def _log_terms(self, z: np.ndarray) -> np.ndarray:
        return KERNELS[self.kernel].log_pdf(z) + np.log(self.weights / self.bandwidths)

    def _map(self, function: Callable[[np.ndarray], np.ndarray], values: ArrayLike) -> np.ndarray:
        """Apply a function of standardised distances (values, knots), in batches to save memory."""
        values = np.asarray(values, dtype=float)
        batches = np.array_split(values.reshape(-1, 1), 1 + values.size // 4096)
        results = [function((batch - self.knots) / self.bandwidths) for batch in batches]
        return np.concatenate(results).reshape(values.shape)


def draw_mixture(
    block: np.ndarray, theta: np.ndarray, knots: np.ndarray, bandwidth: np.ndarray, rng: Any
) -> np.ndarray:
    """(rows, sources), from mixtures of shape (block, source, knot)."""
    m = theta.shape[1]
    levels = rng.random((len(block), m, 1))
    at = block[:, None], range(m), (theta.cumsum(axis=2)[block, :, :-1] < levels).sum(axis=2)
    return rng.normal(knots[at], bandwidth[at])
