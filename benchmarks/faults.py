"""Records that break an assumption of the model, for honesty.py and the tests.

Each function takes a generator and gives a `Case`. The first of each kind is the mixture of a
Laplace and a uniform source, in 1000 rows; "-b" varies the channels, the size and the severity.
"""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from scipy.signal import lfilter

TWO = np.array([[1, 0.5], [0.3, 1]])
THREE = np.array([[1, -0.3, 0.4], [0.5, 1, -0.2], [0.2, 0.4, 1]])


class Case(NamedTuple):
    X: np.ndarray
    # Each (source, channel), for sources of unit variance. There are two if the mixing changes,
    # and a delayed copy of a source is a source.
    mixings: list[np.ndarray]
    count: int | None = None
    shared_noise: np.ndarray | None = None  # its map, since a fit may take it for a source


def sources(rng, rows, count):
    laws = [
        lambda: rng.laplace(size=rows) / 2**0.5,
        lambda: rng.uniform(-(3**0.5), 3**0.5, rows),
        lambda: rng.exponential(size=rows) - 1,
    ]
    return np.column_stack([laws[j % 3]() for j in range(count)])


def laplace(rng, rows, count):
    return rng.laplace(size=(rows, count)) / 2**0.5


def remembering(rng, rows, count):
    poles, z = (0.9, 0.5, -0.5), laplace(rng, rows + 100, count).T
    series = [lfilter([(1 - a * a) ** 0.5], [1, -a], x) for a, x in zip(poles, z, strict=False)]
    return np.transpose(series)[100:]


def mixed(rng, A=TWO, rows=1000, noise=0.1, law=sources):
    X = law(rng, rows, len(A)) @ A + np.multiply(noise, rng.normal(size=(rows, A.shape[1])))
    return Case(X, [A], len(A))


def clipped(rng, shares=(0.05, 0.95), channel=0, **recipe):
    X = (case := mixed(rng, **recipe)).X
    X[:, channel] = X[:, channel].clip(*np.quantile(X[:, channel], shares, axis=0))
    return case


def rounded(rng, step=1.0, **recipe):
    case = mixed(rng, **recipe)
    return case._replace(X=np.round(case.X / step) * step)


def dead(rng, span=slice(700, None), channel=0, value=0, **recipe):
    (case := mixed(rng, **recipe)).X[span, channel] = value
    return case


def outliers(rng, share=0.01, size=6, **recipe):
    X = (case := mixed(rng, **recipe)).X
    jumps = rng.normal(size=(int(share * len(X)), X.shape[1]))
    jumps *= size * X.std(axis=0) / np.linalg.norm(jumps, axis=1, keepdims=True)
    X[rng.choice(len(X), len(jumps), replace=False)] += jumps
    return case


def level_shift(rng, start=500, channel=0, size=2, **recipe):
    (case := mixed(rng, **recipe)).X[start:, channel] += size
    return case


def changed_loading(rng, start=500, entry=(0, 1), to=-0.2, A=TWO, rows=1000):
    later = A.copy()
    later[entry] = to
    return Case(np.vstack([mixed(rng, A, start).X, mixed(rng, later, rows - start).X]), [A, later])


def delayed(rng, size=0.7, lag=5, A=TWO, rows=1000):
    S, echo = sources(rng, rows, len(A)), size * np.roll(A, 1, axis=0)
    X = S @ A + np.roll(S, lag, axis=0) @ echo + 0.1 * rng.normal(size=(rows, A.shape[1]))
    return Case(X, [np.vstack([A, echo])])


def shared_volatility(rng, memory=0.95, size=0.18, A=TWO, rows=500):
    scale = np.exp(lfilter([1], [1, -memory], size * rng.normal(size=rows)))
    S = rng.normal(size=(rows, len(A))) * scale[:, None]
    return Case(S / S.std() @ A, [A])


def too_few(rng, true=3, asked=2, channels=6, rows=1000):
    A = rng.normal(size=(true, channels))
    return mixed(rng, A, rows, 0.05, laplace)._replace(count=asked)


def correlated_noise(rng, sd=0.3, correlation=0.8, count=2, channels=4, rows=1000):
    A = np.eye(count, channels) + 0.5 * rng.normal(size=(count, channels))
    covariance = sd**2 * (correlation + (1 - correlation) * np.eye(channels))
    noise = rng.multivariate_normal(np.zeros(channels), covariance, rows)
    shared = np.full(channels, sd * correlation**0.5)
    return Case(sources(rng, rows, count) @ A + noise, [A], count, shared)


def neighbours_noise(rng, sd=0.3, correlation=0.7, count=3, channels=6, rows=2000):
    """Its correlation fades along the channels, so no one source could stand for it."""
    A = np.eye(count, channels) + 0.5 * rng.normal(size=(count, channels))
    covariance = sd**2 * toeplitz(correlation ** np.arange(channels))
    noise = rng.multivariate_normal(np.zeros(channels), covariance, rows)
    return Case(sources(rng, rows, count) @ A + noise, [A], count)


def sugars(rng):
    """The real spectra of three sugars, which correlate, in random amounts."""
    table = pd.read_csv(Path(os.environ["BICA_DATA"]) / "carbs_pure.csv", index_col=0)
    S, A = (table / table.std()).to_numpy(), rng.dirichlet(np.ones(3), 21).T
    return Case(S @ A + 0.03 * rng.normal(size=(len(S), 21)), [A], 3)


def student(rng, rows, _):
    return np.column_stack([rng.standard_t(k, rows) * (1 - 2 / k) ** 0.5 for k in (3, 5)])


TALL = np.hstack([THREE, THREE[::-1] - 0.5])
CASES = {
    "clipped": clipped,
    "clipped-b": partial(clipped, shares=(0, 0.85), channel=[1, 4], A=TALL, rows=600, noise=0.2),
    "clipped-memory": partial(clipped, channel=1, A=THREE, rows=1500, noise=0, law=remembering),
    "rounded": rounded,
    "rounded-b": partial(rounded, step=0.5, law=laplace),
    "dead": dead,
    "dead-b": partial(dead, span=slice(100, 300), channel=2, value=-9, A=TALL, rows=600),
    "outliers": outliers,
    "outliers-b": partial(outliers, share=0.02, size=8, A=TALL, noise=0.2),
    "level": level_shift,
    "level-b": partial(level_shift, start=1400, channel=2, size=-1, A=THREE, rows=2000),
    "loading": changed_loading,
    "loading-b": partial(changed_loading, start=700, entry=(2, 0), to=0.6, A=THREE, rows=2000),
    "delay": delayed,
    "delay-b": partial(delayed, size=0.3, lag=17, A=THREE, rows=2000),
    "volatility": shared_volatility,
    "volatility-b": partial(shared_volatility, memory=0, size=0.5, A=THREE, rows=1500),
    "too-few": too_few,
    "too-few-b": partial(too_few, true=6, asked=3, channels=10, rows=2000),
    "3-in-2": partial(too_few, channels=2),
    "correlated-noise": correlated_noise,
    "correlated-noise-b": partial(correlated_noise, sd=0.6, correlation=0.5, count=3, channels=8),
    "correlated-noise-c": neighbours_noise,
    "sugars": sugars,
    "unequal-2": partial(mixed, noise=[0.1, 0.4]),
    "unequal-3": partial(mixed, A=THREE, noise=[0.05, 0.2, 0.4]),
    "t3-t5": partial(mixed, noise=0.2, law=student),
}
