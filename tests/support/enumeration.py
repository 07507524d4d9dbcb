"""Exact answers for x = mean + s A + e by summing over every combination of mixture labels.

It costs knots ** sources for each row and draw, and shares no code with bica. Every function
takes a posterior Dataset, and X with NaN for missing cells.
"""

import itertools

import numpy as np
import xarray as xr
from scipy.special import logsumexp, ndtr


def as_posterior(A, mean, sigma, theta, knots, bandwidth):
    """A one-chain Dataset. Each argument is one value, or has a leading axis of draws."""
    mixture = ("source", "knot")
    variables = {
        "A": (A, ("source", "channel")),
        "mean": (mean, ("channel",)),
        "sigma": (sigma, ("channel",)),
        "theta": (theta, mixture),
        "knots": (knots, mixture),
        "bandwidth": (bandwidth, mixture),
    }
    n_draws = max(len(v) if np.ndim(v) > len(dims) else 1 for v, dims in variables.values())
    return xr.Dataset(
        {
            name: (
                ("chain", "draw", *dims),
                np.broadcast_to(v, (1, n_draws, *np.shape(v)[-len(dims) :])).astype(float),
            )
            for name, (v, dims) in variables.items()
        }
    )


def each_draw(posterior):
    names = ("A", "mean", "sigma", "theta", "knots", "bandwidth")
    arrays = [posterior[name].to_numpy() for name in names]
    for index in np.ndindex(posterior.sizes["chain"], posterior.sizes["draw"]):
        A, mean, sigma, *mixture = (array[index] for array in arrays)
        yield A, mean, np.broadcast_to(sigma, mean.shape), *mixture


def given_labels(draw, X):
    """For each pattern of gaps, yield its rows and what each combination of labels implies.

    That is: log p(x, labels) as (combination, rows), the sources' means (combination, rows,
    source) and their covariance (combination, source, source).
    """
    A, mean, sigma, theta, knots, bandwidth = draw
    labels = np.array(list(itertools.product(*(np.flatnonzero(row) for row in theta))))
    weight, centre, sd = (x[np.arange(len(A)), labels] for x in (theta, knots, bandwidth))
    for seen in np.unique(~np.isnan(X), axis=0):
        rows = np.flatnonzero((~np.isnan(X) == seen).all(axis=1))
        loadings = (A / sigma)[:, seen]
        gap = ((X[rows] - mean) / sigma)[:, seen] - (centre @ loadings)[:, None]
        precision = loadings @ loadings.T + np.eye(len(A)) / sd[:, None] ** 2
        covariance = np.linalg.inv(precision)
        move = gap @ loadings.T @ covariance
        distance = ((gap - move @ loadings) ** 2).sum(2) + ((move / sd[:, None]) ** 2).sum(2)
        constant = np.log(weight / sd).sum(1) - 0.5 * np.linalg.slogdet(precision)[1]
        constant -= np.log(np.sqrt(2 * np.pi) * sigma[seen]).sum()
        yield rows, constant[:, None] - 0.5 * distance, centre[:, None] + move, covariance


def log_likelihood(posterior, X):
    """(chain, draw, rows)."""
    result = np.empty((posterior.sizes["chain"] * posterior.sizes["draw"], len(X)))
    for d, draw in enumerate(each_draw(posterior)):
        for rows, log_joint, _, _ in given_labels(draw, X):
            result[d, rows] = logsumexp(log_joint, axis=0)
    return result.reshape(posterior.sizes["chain"], -1, len(X))


def sources(A, mean, sigma):
    return np.eye(len(A)), 0.0, 0.0


def channels(A, mean, sigma):
    return A, mean, sigma**2


class Marginals:
    """The exact posterior of s @ weights + offset + N(0, noise), pooled over the draws.

    `targets` maps a draw's (A, mean, sigma) to (weights, offset, noise variance).
    Results are (rows, targets).
    """

    def __init__(self, posterior, X, targets=sources):
        parts = []
        for draw in each_draw(posterior):
            weights, offset, noise = targets(*draw[:3])
            combinations = np.count_nonzero(draw[3], axis=1).prod()
            part = np.empty((3, combinations, len(X), weights.shape[1]))
            for rows, log_joint, means, covariance in given_labels(draw, X):
                variance = ((covariance @ weights) * weights).sum(axis=1) + noise
                part[0][:, rows] = np.exp(log_joint - logsumexp(log_joint, axis=0))[..., None]
                part[1][:, rows] = means @ weights + offset
                part[2][:, rows] = np.sqrt(variance)[:, None]
            parts.append(part)
        self.weights, self.centres, self.sds = np.concatenate(parts, axis=1)
        self.weights /= len(parts)
        self.mean = (self.weights * self.centres).sum(axis=0)
        self.sd = np.sqrt((self.weights * (self.sds**2 + (self.centres - self.mean) ** 2)).sum(0))

    def cdf(self, points):
        return (self.weights * ndtr((points - self.centres) / self.sds)).sum(axis=0)

    def quantile(self, level):
        reach = self.sd / np.sqrt(min(level, 1 - level))
        low, high = self.mean - reach, self.mean + reach
        for _ in range(25):
            middle = (low + high) / 2
            below = self.cdf(middle) < level
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return (low + high) / 2
