"""The named densities from which test sources are drawn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


class Law:
    """A finite mixture of frozen SciPy distributions, with its exact mean and sd."""

    def __init__(self, *parts: Any, weights: Sequence[float] = (1,)) -> None:
        self.parts = parts
        self.weights = np.divide(weights, sum(weights))
        means, variances = np.array([part.stats("mv") for part in parts]).T
        self.mean = float(self.weights @ means)
        self.sd = float(np.sqrt(self.weights @ (variances + (means - self.mean) ** 2)))

    def pdf(self, values: ArrayLike) -> np.ndarray:
        """The density at `values`."""
        return self.weights @ np.array([part.pdf(values) for part in self.parts])

    def sample(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Independent draws."""
        sizes = rng.multinomial(rows, self.weights)
        draws = [p.rvs(size, random_state=rng) for p, size in zip(self.parts, sizes, strict=True)]
        return rng.permutation(np.concatenate(draws))


def _gaussians(weights: Sequence[float], means: Sequence[float], sds: ArrayLike) -> Law:
    return Law(*(stats.norm(*pair) for pair in np.broadcast(means, sds)), weights=weights)


def _weibull(sd: float) -> Law:
    standard = stats.weibull_min(3)
    scale = sd / standard.std()
    return Law(stats.weibull_min(3, -scale * standard.mean(), scale))


_COMMON = {
    "gaussian": Law(stats.norm()),
    "laplace": Law(stats.laplace(0, 0.5**0.5)),
    "uniform": Law(stats.uniform(-(3**0.5), 12**0.5)),
    "exponential": Law(stats.expon(-1)),
    **{f"t{df}": Law(stats.t(df, 0, (1 - 2 / df) ** 0.5)) for df in (3, 5, 10)},
}

# Eloyan (2010), sections 3.5 and 4.3, each normalised to integrate to 1. The scales matter to
# the thesis's Amari error. The trimodal weights are the ones that give the stated mean of 0.
_THESIS = {
    "gamma4": Law(stats.gamma(4, -2, 0.5)),
    "gamma2": Law(stats.gamma(2, -(8**0.5), 2**0.5)),
    "weibull1": _weibull(1),
    "weibull2": _weibull(2),
    "bimodal": _gaussians([0.6, 0.4], [-2, 3], 0.5),
    "trimodal": _gaussians([0.4, 0.4, 0.2], [-2.5, 0, 5], 0.5),
    "3.5(a)": _COMMON["t10"],
    "3.5(c)": _gaussians([0.4, 0.55, 0.05], [-1, 0.5, 2.5], [0.1, 0.5, 0.08**0.5]),
    "3.5(d)": Law(
        stats.gamma(4, -6 / 5, 0.25 / 5),
        stats.gamma(2, -0.15 / 0.71, 0.25 / 0.71),
        stats.gamma(2, 2.65 / 1.26, 0.25 / 1.26),
        weights=[0.4, 0.55, 0.05],
    ),
}
_THESIS["3.5(b)"] = _THESIS["gamma4"]

# Bach and Jordan (2002), with the parameters that R's `ica::icasamp` uses.
_BACH_JORDAN = {
    "a": _COMMON["t3"],
    "b": _COMMON["laplace"],
    "c": _COMMON["uniform"],
    "d": _COMMON["t5"],
    "e": _COMMON["exponential"],
    "f": Law(stats.laplace(-1, 0.125**0.5), stats.laplace(1, 0.125**0.5), weights=[1, 1]),
    "g": _gaussians([1, 1], [-0.5, 0.5], 0.15),
    "h": _gaussians([1, 1], [-0.5, 0.5], 0.4),
    "i": _gaussians([1, 1], [-0.5, 0.5], 0.5),
    "j": _gaussians([1, 3], [-0.5, 0.5], 0.15),
    "k": _gaussians([1, 2], [-0.7, 0.5], 0.4),
    "l": _gaussians([1, 2], [-0.7, 0.5], 0.5),
    "m": _gaussians([1, 2, 2, 1], [-1, -0.33, 0.33, 1], 0.16),
    "n": _gaussians([1, 2, 2, 1], [-1, -0.2, 0.2, 1], [0.2, 0.3, 0.3, 0.2]),
    "o": _gaussians([1, 2, 2, 1], [-0.7, -0.2, 0.2, 0.7], [0.2, 0.3, 0.3, 0.2]),
    "p": _gaussians([1, 1, 2, 1], [-1, 0.3, -0.3, 1.1], 0.2),
    "q": _gaussians([1, 3, 2, 0.5], [-1, -0.2, 0.3, 1], [0.2, 0.3, 0.2, 0.2]),
    "r": _gaussians([1, 2, 2, 1], [-0.8, -0.2, 0.2, 0.5], [0.22, 0.3, 0.3, 0.2]),
}

BACH_JORDAN = {f"bach-jordan-{letter}": law for letter, law in _BACH_JORDAN.items()}
LAWS = _COMMON | _THESIS | BACH_JORDAN
