"""Known models to check posterior sources on. Run this file for the table in docs/sources.md."""

import enumeration
import numpy as np
from scipy import stats

from bica.posterior import sources

GRID = np.linspace(-2.4, 4.8, 19)
SHAPES = {
    "gamma": (stats.gamma(4, -2, 0.5).pdf(GRID), 0.2),
    "bimodal": (
        0.6 * stats.norm(-0.8, 0.15).pdf(GRID) + 0.4 * stats.norm(1.2, 0.15).pdf(GRID),
        0.18,
    ),
    "exponential": (stats.expon(-0.9).pdf(GRID), 0.2),
    "uniform": (np.abs(GRID) < 1.7, 0.2),
    "peaked": (np.exp(-2 * np.abs(GRID)), 0.2),
    "three spikes": (np.isin(np.arange(19), [3, 6, 9]), 0.03),
    "comb": (np.abs(GRID) < 1.7, 0.03),
}
THESIS, OBLIQUE = [[0.75, 0.25], [1.25, -1.25]], [[1, 0.6], [0.5, 1]]
TALL = np.random.default_rng(0).standard_normal((3, 8))

# name: mixing, shapes, noise sd, share of missing cells
CASES = {
    "thesis, noise 0.05": (THESIS, ["gamma", "bimodal"], 0.05, 0),
    "thesis, noise 0.5": (THESIS, ["gamma", "bimodal"], 0.5, 0),
    "oblique": (OBLIQUE, ["exponential", "uniform"], 0.3, 0),
    "tall": (TALL, ["gamma", "bimodal", "uniform"], 0.7, 0),
    "tall, 20% missing": (TALL, ["gamma", "bimodal", "uniform"], 0.3, 0.2),
    "thesis, 30% missing": (THESIS, ["gamma", "bimodal"], 0.05, 0.3),
    "oblique, two bimodal": (OBLIQUE, ["bimodal", "bimodal"], 0.5, 0),
    "oblique, combs": (OBLIQUE, ["comb", "comb"], 0.3, 0),
    "oblique, spikes": (OBLIQUE, ["three spikes", "three spikes"], 0.3, 0),
    "two bimodal, 30% missing": (OBLIQUE, ["bimodal", "bimodal"], 0.1, 0.3),
    "square 3, 20% missing": (TALL[:, :3], ["bimodal", "three spikes", "uniform"], 0.2, 0.2),
}


def densities(shapes):
    """theta, knots and bandwidth for sources of mean 0 and variance 1."""
    theta = np.array([SHAPES[shape][0] for shape in shapes], dtype=float)
    theta[theta < 1e-4] = 0
    theta /= theta.sum(axis=1, keepdims=True)
    bandwidth = np.array([np.full(len(GRID), SHAPES[shape][1]) for shape in shapes])
    knots = GRID - (theta @ GRID)[:, None]
    sd = np.sqrt((theta * (knots**2 + bandwidth**2)).sum(axis=1, keepdims=True))
    return theta, knots / sd, bandwidth / sd


def simulate(posterior, rows, rng, missing=0.0):
    """Sources, complete data and data with gaps, each row from a random draw."""
    index = rng.integers(posterior.sizes["draw"], size=rows)
    A, mean, sigma, theta, knots, bandwidth = (
        posterior[name].to_numpy()[0, index]
        for name in ("A", "mean", "sigma", "theta", "knots", "bandwidth")
    )
    labels = (theta.cumsum(axis=2) > rng.random((*theta.shape[:2], 1))).argmax(2, keepdims=True)
    S = rng.normal(*(np.take_along_axis(x, labels, 2)[..., 0] for x in (knots, bandwidth)))
    X = rng.normal(mean + np.einsum("rs,rsc->rc", S, A), sigma)
    return S, X, np.where(rng.random(X.shape) < missing, np.nan, X)


def known_model(name):
    A, shapes, noise, _ = CASES[name]
    n = np.shape(A)[1]
    return enumeration.as_posterior(A, np.arange(n), np.full(n, noise), *densities(shapes))


def errors(name, rows, rng):
    """Against enumeration: rms error of the means in posterior sds, the mean exact probability of
    90% source and imputation intervals, and the mean and rms error of the log-likelihood."""
    posterior = known_model(name)
    _, _, X = simulate(posterior, rows, rng, CASES[name][3])
    exact, cells = (
        enumeration.Marginals(posterior, X, targets)
        for targets in (enumeration.sources, enumeration.channels)
    )
    lower, upper = sources.source_interval(posterior, X, 0.9)
    _, low, high = sources.impute(posterior, X, 0.9)
    gaps = (cells.cdf(high) - cells.cdf(low))[np.isnan(X)]
    miss = sources.log_likelihood(posterior, X) - enumeration.log_likelihood(posterior, X)
    squared = (sources.source_mean(posterior, X) - exact.mean) ** 2
    return {
        "mean": np.sqrt((squared.mean(axis=0) / (exact.sd**2).mean(axis=0)).max()),
        "sources": (exact.cdf(upper) - exact.cdf(lower)).mean(),
        "gaps": gaps.mean() if gaps.size else np.nan,
        "log bias": miss.mean(),
        "log rms": np.sqrt((miss**2).mean()),
    }


if __name__ == "__main__":
    for name in CASES:
        found = errors(name, 2000, np.random.default_rng(7))
        print(f"{name:26}", *(f"{key} {value:7.4f} " for key, value in found.items()))
