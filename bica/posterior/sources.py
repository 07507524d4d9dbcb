"""Posterior sources, imputations and likelihoods for rows of data, from parameter draws.

Every function treats each row apart from the others, and all but `source_draws` are deterministic.
`posterior` holds aligned draws of `A`, `mean`, `sigma`, `theta`, `knots` and `bandwidth`. `X` is
(rows, channels) with NaN for a missing cell, followed by the design's columns if the fit has
covariates. `n_jobs` counts threads, as in joblib. See docs/sources.md.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from scipy.special import logsumexp, ndtri

from bica.arguments import check_probability
from bica.posterior.noisy.conditional import Draws, PatternedRows, condition, gaussian_filter
from bica.posterior.noisy.joint import joint_draws
from bica.posterior.noisy.quantiles import mixture_intervals

LINEAR_DRAWS = 200  # they give an sd to 5%
CHUNK_CELLS = 2**21  # bounds the working memory of each thread

# From A, with any leading axes, to the weights (source, target) of combinations of the sources.
Weights = Callable[[np.ndarray], np.ndarray]
# From draws to the weights (source, target), levels and noise variance of linear combinations.
Targets = Callable[[Draws], tuple[np.ndarray, np.ndarray | float, np.ndarray | float]]


def source_mean(posterior: xr.Dataset, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
    """The posterior mean of the sources, as (rows, sources)."""
    return _summarise(posterior, X, _sources, None, n_jobs)[0]


def source_interval(
    posterior: xr.Dataset, X: ArrayLike, prob: float = 0.9, *, n_jobs: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Equal-tailed credible intervals for the sources.

    Returns
    -------
    lower, upper : ndarray of shape (rows, sources)
        They allow for the noise and for the uncertainty in every parameter.
    """
    _, lower, upper = _summarise(posterior, X, _sources, prob, n_jobs)
    return lower, upper


def impute(
    posterior: xr.Dataset, X: ArrayLike, prob: float = 0.9, *, n_jobs: int | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fill the missing cells with their predictive means and intervals, noise included.

    Returns
    -------
    filled, lower, upper : ndarray of shape (rows, channels)
        All three equal `X` at its observed cells.
    """

    def channels(draws: Draws) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return draws.mixing, draws.offset, draws.sigma**2

    filled, lower, upper = _summarise(posterior, X, channels, prob, n_jobs, only_missing=True)
    return filled, lower, upper


def removed_band(
    posterior: xr.Dataset,
    X: ArrayLike,
    exclude: Sequence[int],
    prob: float = 0.9,
    *,
    n_jobs: int | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The data less the sources numbered in `exclude`, with a pointwise credible band.

    Returns
    -------
    cleaned, lower, upper : ndarray of shape (rows, channels)
        The noise stays in the signal, and missing cells stay missing.
    """
    excluded = marked(exclude, posterior.sizes["source"])[:, None]
    summary = combined(posterior, X, lambda A: -A * excluded, prob, n_jobs=n_jobs)
    summary += np.asarray(X, dtype=float)[:, : summary.shape[2]]
    return summary[0], summary[1], summary[2]


def combined(
    posterior: xr.Dataset, X: ArrayLike, weights: Weights, prob: float, *, n_jobs: int | None = None
) -> np.ndarray:
    """The mean and the two bounds, stacked, of the sources times `weights(A)`."""
    return _summarise(posterior, X, lambda draws: (weights(draws.mixing), 0.0, 0.0), prob, n_jobs)


def log_likelihood(posterior: xr.Dataset, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
    """The log density of each row's observed cells under every draw, as (chain, draw, rows).

    Sources and labels are integrated out. The cost is linear in the draws, so thin them first.
    """
    draws = Draws.from_posterior(posterior)
    data = _checked(X, draws)
    result = np.empty((len(draws), len(data)))

    def fill(chunk: np.ndarray) -> None:
        result[:, chunk] = _log_likelihoods(draws, PatternedRows(data[chunk], draws))

    _in_chunks(fill, np.arange(len(data)), draws.mixing[0].size + len(draws), n_jobs)
    return result.reshape(posterior.sizes["chain"], posterior.sizes["draw"], len(data))


def source_draws(
    posterior: xr.Dataset, X: ArrayLike, rng: np.random.Generator, *, n_jobs: int | None = None
) -> np.ndarray:
    """A joint draw of each row's sources under every draw, as (chain, draw, rows, sources)."""
    draws = Draws.from_posterior(posterior)
    data, (m, _, knots) = _checked(X, draws), draws.densities.shape[1:]
    result, entropy = np.empty((len(draws), len(data), m)), rng.integers(2**63)

    def fill(chunk: np.ndarray) -> None:
        own = np.random.default_rng([entropy, chunk[0]])
        for d, drawn in enumerate(joint_draws(draws, PatternedRows(data[chunk], draws), own)):
            result[d, chunk] = drawn

    _in_chunks(fill, np.arange(len(data)), m * m + 4 * knots, n_jobs)
    return result.reshape(*posterior["A"].shape[:2], len(data), m)


def log_predictive(posterior: xr.Dataset, X: ArrayLike, *, n_jobs: int | None = None) -> np.ndarray:
    """The log posterior predictive density of each row's observed cells, as (rows,)."""
    draws = Draws.from_posterior(posterior)
    data = _checked(X, draws)
    draws = draws[_by_noise(draws)[evenly_spaced(len(draws), 2 * _affordable_draws(draws))]]
    result = np.empty(len(data))

    def fill(chunk: np.ndarray) -> None:
        values = _log_likelihoods(draws, PatternedRows(data[chunk], draws))
        result[chunk] = logsumexp(values, axis=0, b=1 / len(draws))

    _in_chunks(fill, np.arange(len(data)), draws.mixing[0].size + len(draws), n_jobs)
    return result


def marked(exclude: Sequence[int], sources: int) -> np.ndarray:
    """A bool for each source, from a user's list of their numbers."""
    numbers = range(sources)
    if any(isinstance(j, bool | np.bool_) or j not in numbers for j in exclude):
        raise ValueError(f"exclude must list source numbers from 0 to {numbers[-1]}: {exclude}.")
    return np.isin(numbers, list(exclude))


def _log_likelihoods(draws: Draws, rows: PatternedRows) -> np.ndarray:
    return np.array([condition(draws[d], rows).log_likelihood for d in range(len(draws))])


def _sources(draws: Draws) -> tuple[np.ndarray, float, float]:
    return np.eye(draws.mixing.shape[-2]), 0.0, 0.0


def _checked(X: ArrayLike, draws: Draws) -> np.ndarray:
    data = np.asarray(X, dtype=float)
    channels = draws.mixing.shape[-1] + draws.offset.shape[-2] - 1
    if data.ndim != 2 or data.shape[1] != channels:
        raise ValueError(f"X must be (rows, {channels} channels), but its shape is {data.shape}.")
    if np.isinf(data).any():
        raise ValueError("X holds infinite values. Set them to NaN to treat them as missing.")
    return data


def _in_chunks(
    fill: Callable[[np.ndarray], None], rows: np.ndarray, width: int, n_jobs: int | None
) -> None:
    """Call `fill` on runs of row numbers, few enough that `width` numbers for each stay small."""
    size = int(np.clip(CHUNK_CELLS // (4 * width), 8, 1024))
    chunks = (rows[start : start + size] for start in range(0, len(rows), size))
    Parallel(n_jobs, require="sharedmem")(delayed(fill)(chunk) for chunk in chunks)


def evenly_spaced(total: int, count: int) -> np.ndarray:
    count = min(count, total)
    return ((np.arange(count) + 0.5) * total / count).astype(int)


def _affordable_draws(draws: Draws) -> int:
    """How many draws get their own solve. It must not depend on the rows asked about."""
    return int(np.clip(96 // draws.mixing.shape[1], 2, 32))


def _by_noise(draws: Draws) -> np.ndarray:
    """The draws' numbers in order of noise level, which is the parameter least well known."""
    level = (draws.sigma**2 / (draws.sigma**2).mean(axis=0)).sum(axis=1)
    return np.argsort(level, kind="stable")


def _anchors(draws: Draws) -> Draws:
    """One draw from each stratum of the noise level, given that stratum's mean noise variance."""
    strata = np.array_split(_by_noise(draws), min(_affordable_draws(draws), len(draws)))
    sigma = np.sqrt([(draws.sigma[stratum] ** 2).mean(axis=0) for stratum in strata])
    return replace(draws[np.array([s[len(s) // 2] for s in strata])], sigma=sigma)


class _Summariser:
    """Means and intervals of linear combinations of the sources, over the whole posterior.

    Only a few anchor draws get expectation propagation. The estimate that takes the sources as
    Gaussian is one matrix product a draw, and is exact without noise, so it serves as a control
    variate: each anchor's own departure from that estimate's posterior mean is taken out, and the
    estimate's posterior variance is put in.
    """

    def __init__(self, draws: Draws, targets: Targets) -> None:
        self.targets, self.anchors = targets, _anchors(draws)
        self.origin = draws.offset.mean(axis=0)
        chosen = evenly_spaced(len(draws), LINEAR_DRAWS)
        batches = np.array_split(chosen, min(20, len(chosen)))  # to bound the QR's memory
        maps = np.concatenate([self._linear_maps(draws[batch]) for batch in batches])
        self.departures = self._linear_maps(self.anchors) - maps.mean(axis=0)
        maps -= maps.mean(axis=0)
        maps /= np.sqrt(len(maps))
        self.scatter = np.hstack(list(maps))
        self.n_targets = maps.shape[2]

    def _linear_maps(self, draws: Draws) -> np.ndarray:
        """For each draw, the map from [x - origin, 1, design] to the Gaussian-source estimate."""
        weights, offset, _ = self.targets(draws)
        gain, _ = gaussian_filter(draws.mixing / draws.sigma[:, None, :])
        gain = gain / draws.sigma[:, :, None] @ weights
        return np.concatenate([gain, (self.origin - draws.offset) @ gain + offset], axis=1)

    def __call__(self, rows: PatternedRows, prob: float | None, wanted: np.ndarray) -> np.ndarray:
        """The mean and, given `prob`, the bounds of the cells marked in `wanted` (rows, target)."""
        solved = [self._solve(self.anchors[d], rows) for d in range(len(self.anchors))]
        expected, means, sensitivity, sources, terms = map(np.array, zip(*solved, strict=True))
        complete = np.where(rows.observed, rows.values, expected.mean(axis=0))
        design = np.hstack([complete - rows.regressors @ self.origin, rows.regressors])
        departures = sensitivity * (design @ self.departures)
        mean = (means - departures).mean(axis=0)[wanted]
        if prob is None:
            return mean[None]

        scatter = (design @ self.scatter).reshape(len(design), -1, self.n_targets)
        terms[:, 0] -= departures
        terms[:, 2] += sensitivity**2 * np.einsum("rdt,rdt->rt", scatter, scatter)
        tail, bounds = (1 - prob) / 2, np.empty((2, len(mean)))
        sources, terms = (np.ascontiguousarray(x[..., wanted]) for x in (sources, terms))
        mixture_intervals(self.anchors.densities, sources, terms, tail, ndtri(tail), bounds)
        return np.vstack([mean, bounds])

    def _solve(self, anchor: Draws, rows: PatternedRows) -> tuple[np.ndarray, ...]:
        """One anchor's expected channels, and its account of each target.

        A target keeps the shape of the source that gives it most variance; the rest is Gaussian.
        """
        found = condition(anchor, rows)
        weights, offset, noise = self.targets(anchor)
        offset = rows.regressors @ offset if np.ndim(offset) else offset
        shared = found.covariance @ weights
        contributions = shared * weights
        variance, source = contributions.sum(axis=1), contributions.argmax(axis=1)
        row, target = np.indices(source.shape, sparse=True)
        shared = shared[row, source, target]
        gain = shared / found.covariance[row, source, source]
        rest = np.maximum(variance - gain * shared, 0.0) + noise
        cavity = [found.cavities[row, part, source] for part in range(3)]
        centre, mean = (x @ weights + offset for x in (found.cavities[:, 0], found.mean))
        terms = np.array([centre, gain, rest, *cavity])

        # A posterior mean follows the data in proportion to the posterior variance.
        gaussian = ((found.gaussian_covariance @ weights) * weights).sum(axis=1)[rows.pattern]
        sensitivity = np.divide(
            variance, gaussian, out=np.ones_like(variance), where=np.abs(variance) < gaussian
        )
        expected = found.mean @ anchor.mixing + rows.regressors @ anchor.offset
        return expected, mean, sensitivity, source, terms


def _summarise(
    posterior: xr.Dataset,
    X: ArrayLike,
    targets: Targets,
    prob: float | None,
    n_jobs: int | None,
    only_missing: bool = False,
) -> np.ndarray:
    """Stack the targets' means and, given `prob`, their lower and upper bounds."""
    if prob is not None:
        check_probability("prob", prob)
    draws = Draws.from_posterior(posterior)
    data = _checked(X, draws)
    summariser = _Summariser(draws, targets)
    result = np.empty((1 if prob is None else 3, len(data), summariser.n_targets))
    if only_missing:
        result[:] = data[:, : summariser.n_targets]
        wanted = np.isnan(result[0])
    else:
        wanted = np.broadcast_to(True, result.shape[1:])

    def fill(chunk: np.ndarray) -> None:
        row, target = np.nonzero(wanted[chunk])
        result[:, chunk[row], target] = summariser(
            PatternedRows(data[chunk], draws), prob, wanted[chunk]
        )

    width = draws.mixing[0].size + LINEAR_DRAWS * summariser.n_targets // 4
    _in_chunks(fill, np.flatnonzero(wanted.any(axis=1)), width, n_jobs)
    return result
