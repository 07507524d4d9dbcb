"""Short fits of autoregressive sources. Between them they pair each option with each noise."""

import warnings
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy.signal import lfilter

import bica

FILTERS = np.array([[0.9, 0.0], [0.5, -0.6], [-0.4, 0.0]])
MIXING = np.array([[1, 0.5, 0.3], [-0.4, 1, 0.5], [0.6, -0.3, 1], [1, 1, -0.5], [-0.8, 0.5, 0.7]])
EPOCH = 100  # rows
SHORT = dict(draws=60, tune=80, chains=2, n_jobs=1, random_state=0, progressbar=False)
BRIEF = SHORT | dict(draws=10, tune=20, chains=1)


class Record(NamedTuple):
    X: pd.DataFrame
    complete: np.ndarray
    sources: np.ndarray
    mixing: np.ndarray


def record(m=3, n=3, noise=0.0, missing=0.0, epochs=False, rows=800, seed=0):
    """Each epoch is cut from its own realisation, so it says nothing of the next."""
    rng, length = np.random.default_rng(seed), EPOCH if epochs else rows
    shape = (rows // length, 100 + length)
    shocks = [rng.laplace(size=shape), rng.gamma(2, size=shape) - 2, rng.laplace(size=shape)]
    series = [lfilter([1], np.r_[1, -FILTERS[j]], shocks[j])[:, 100:].ravel() for j in range(m)]
    sources = np.transpose(series) / np.std(series, axis=1)
    complete = rng.normal(10 + np.arange(n) + sources @ MIXING[:n, :m].T, noise)
    X = pd.DataFrame(complete, columns=list("abcde")[:n]).mask(rng.random((rows, n)) < missing)
    if epochs:
        X.index = pd.MultiIndex.from_product([range(shape[0]), range(EPOCH)], names=["epoch", "t"])
    return Record(X, complete, sources, MIXING[:n, :m])


def laplace_prior(name, shape):
    return pm.Laplace(name, 0, 1, shape=shape)


_MESSY = dict(n=5, noise=0.2, missing=0.05, epochs=True)
# name: the record's recipe, and BICA's options
CASES = {
    "exact": ({}, dict(lags=2, noise="none")),
    "exact, gaps, LU": (dict(missing=0.05, epochs=True), dict(lags=2, noise="none", prior="lu")),
    "exact, tall, gaps, blocks, own prior": (
        _MESSY,
        dict(lags=2, noise="none", blocks=2, prior=laplace_prior),
    ),
    "exact, no lags, gaps": (dict(missing=0.05), dict(lags=0, noise="none")),
    "exact, one source": (dict(m=1, n=2, noise=0.1), dict(lags=1, noise="none")),
    "noisy": (dict(n=5, noise=0.2), dict(lags=2, noise="channel")),
    "noisy, gaps, blocks, LU": (_MESSY, dict(lags=2, noise="channel", blocks=2, prior="lu")),
    "noisy, square, own prior": (
        dict(noise=0.1),
        dict(lags=2, noise="shared", prior=laplace_prior),
    ),
    "noisy, one source": (dict(m=1, n=3, noise=0.3), dict(lags=1, noise="shared")),
}


def quietly_fitted(X, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return bica.BICA(*arguments, **options).fit(X)


@cache
def fitted(case):
    recipe, options = CASES[case]
    data = record(**recipe)
    return data, quietly_fitted(data.X, data.sources.shape[1], **options, **SHORT)
