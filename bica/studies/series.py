"""Sources of mean 0 and variance 1 whose rows are not independent and identically distributed."""

from functools import partial
from typing import Any

import numpy as np
from scipy.signal import lfilter
from scipy.special import log_ndtr
from scipy.stats import ortho_group

from bica.data.blocks import block_labels

BLOCKS = 8


def changing_variance(rows: int, rng: np.random.Generator) -> np.ndarray:
    """Gaussian, with a log sd that is uniform on (-0.7, 0.7) in each block."""
    sd = np.exp(rng.uniform(-0.7, 0.7, BLOCKS))[block_labels(BLOCKS, None, rows)[0]]
    return sd / np.sqrt(np.mean(sd**2)) * rng.standard_normal(rows)


def changing_shape(rows: int, rng: np.random.Generator) -> np.ndarray:
    """Gaussian, Laplace or bimodal at random in each block, always with variance 1."""
    shapes = [
        rng.standard_normal(rows),
        rng.laplace(scale=0.5**0.5, size=rows),
        rng.normal(rng.choice([-1, 1], rows), 0.3) / np.hypot(1, 0.3),
    ]
    return np.choose(rng.integers(3, size=BLOCKS)[block_labels(BLOCKS, None, rows)[0]], shapes)


def autoregressive(coefficient: float, rows: int, rng: np.random.Generator) -> np.ndarray:
    """A stationary Gaussian AR(1) series."""
    shocks = rng.standard_normal(rows)
    shocks[1:] *= np.sqrt(1 - coefficient**2)
    return lfilter([1.0], [1.0, -coefficient], shocks)


def serial_laplace(rows: int, rng: np.random.Generator) -> np.ndarray:
    """A Gaussian AR(0.9) series, mapped through its quantiles to Laplace marginals."""
    series = autoregressive(0.9, rows, rng)
    return -np.sign(series) * (np.log(2) + log_ndtr(-np.abs(series))) / np.sqrt(2)


def _condition_three(rng: np.random.Generator) -> np.ndarray:
    left, right = ortho_group.rvs(3, size=2, random_state=rng)
    return left * [1, 2, 3] @ right


_OBLIQUE = np.array([[1, 0.5], [0.6, 1]])

# The fields of a `bica.studies.simulate.Case`.
RECIPES: dict[str, dict[str, Any]] = {
    "changing-variance": dict(sources=3 * [changing_variance], mixing=_condition_three, rows=2000),
    "changing-shape": dict(sources=3 * [changing_shape], mixing=_condition_three, rows=2000),
    "changing-oblique": dict(
        sources=2 * [changing_variance],
        mixing=_OBLIQUE,
        rows=2000,
        noise=0.3 * np.sqrt((_OBLIQUE**2).sum(axis=1).mean()),
    ),
    "autoregressive": dict(
        sources=[partial(autoregressive, coefficient) for coefficient in (0.9, 0.5, 0.1)],
        mixing=_condition_three,
        rows=5000,
    ),
    "serial-laplace": dict(sources=3 * [serial_laplace], mixing=_condition_three, rows=5000),
}
