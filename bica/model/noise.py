"""The prior on the noise sd, and the data given the noise."""

import math
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import log_diff_normal_cdf
from pymc.logprob.transforms import LogTransform
from scipy.special import gammaln, logsumexp, softmax

from bica.matrices import Floats, kernel
from bica.model.spec import FittedRows, ModelSpec, group_scale


class NoisePrior(NamedTuple):
    """Each sd is half-normal on the scale `unit`, or given a shape its square is inverse gamma.
    Given a floor, they have the `PooledLaw`."""

    unit: Floats
    floor: float
    shape: float = 0.0
    scale: float = 0.0


class PooledLaw(NamedTuple):
    """For n noise sds, each divided by its `unit`, whose root mean square is r: a density in
    proportion to exp(-r^2 / 2) / (r^2 + floor^2)^((n - 1) / 2).

    Given r, each is about half-normal on that scale. r itself has the half-normal prior of a shared
    sd, but for the floor, which blunts a peak at zero that no sampler could enter.
    """

    unit: np.ndarray
    floor: float

    def _shape(self, squares: Any) -> Any:
        return -0.5 * squares - 0.5 * (len(self.unit) - 1) * np.log(squares + self.floor**2)

    def _levels(self) -> tuple[np.ndarray, np.ndarray]:
        """An even grid of log r, and the log mass at each point."""
        r = np.geomspace(1e-3 * self.floor, 30, 20_000)
        return r, self._shape(r**2) + len(self.unit) * np.log(r) + np.log(np.log(r[1] / r[0]))

    def logp(self, sigma: Any, *_: Any) -> Any:
        n = len(self.unit)
        orthant = n / 2 * np.log(n * np.pi / 4) + np.log(2) - gammaln(n / 2)
        total = orthant + logsumexp(self._levels()[1]) + np.log(self.unit).sum()
        return pt.switch(
            sigma.min() < 0, -np.inf, self._shape(((sigma / self.unit) ** 2).mean()) - total
        )

    def random(self, *_: Any, rng: np.random.Generator, size: tuple[int, ...] | None) -> Any:
        (r, masses), parts = self._levels(), rng.standard_normal((*(size or ()), len(self.unit)))
        level = rng.choice(r, (*(size or ()), 1), p=softmax(masses))
        return self.unit * level * np.abs(parts) / np.sqrt((parts**2).mean(axis=-1, keepdims=True))


class _VectorLog(LogTransform):
    """PyMC's own logarithm is for variables whose entries each have a density."""

    ndim_supp = 1

    def log_jac_det(self, value: Any, *_: Any) -> Any:
        return value.sum(axis=-1)


def add_noise(spec: ModelSpec, groups: np.ndarray) -> None:
    """The noise sd: one number, one for each channel, or one for each group of channels."""
    model, unit = pm.modelcontext(None), spec.noise_unit
    name, dims, start = "sigma", None, group_scale(spec.pilot.sigma, groups)
    if len(unit) == 1:
        unit, start = unit[0], start[0]
    elif np.array_equal(groups, np.arange(len(groups))):
        dims = "channel"
    else:
        name, dims = "group_sigma", "group"
        model.add_coord("group", range(len(unit)))
    options: Any = {
        "default_transform": _VectorLog() if spec.pooling_floor else LogTransform(),
        "dims": dims,
        "initval": start,
    }
    if spec.pooling_floor:
        law = PooledLaw(unit, spec.pooling_floor)
        pm.CustomDist(name, unit, logp=law.logp, random=law.random, signature="(n)->(n)", **options)
    elif (given := spec.hyper.noise_variance) is None:
        pm.HalfNormal(name, unit, **options)
    else:
        pm.CustomDist(name, *given, dist=_root, **options)


def _root(shape: Any, scale: Any, size: Any) -> Any:
    return pt.sqrt(pm.InverseGamma.dist(shape, scale, size=size))


@kernel
def noise_log_prior(prior: NoisePrior, sigma: Floats, d_sigma: Floats) -> float:
    value, power, n, squares = 0.0, 2 * prior.shape + 1, len(sigma), 0.0
    if prior.shape:
        for g, sd in enumerate(sigma):
            value -= power * math.log(sd) + prior.scale / sd**2
            d_sigma[g] += (2 * prior.scale / sd**2 - power) / sd
        return value
    for g, sd in enumerate(sigma):
        squares += (sd / prior.unit[g]) ** 2
    value, precision = -0.5 * squares, 1.0
    if prior.floor:
        padded = squares / n + prior.floor**2
        value, precision = value / n - 0.5 * (n - 1) * math.log(padded), (1 + (n - 1) / padded) / n
    for g, sd in enumerate(sigma):
        d_sigma[g] -= precision * sd / prior.unit[g] ** 2
    return value


def observe(rows: FittedRows, expected: Any, sigma: Any) -> None:
    seen = ~np.isnan(rows.values)
    cells: Any = ... if seen.all() else np.nonzero(seen)
    mu, sd = expected[cells], pt.broadcast_to(sigma, expected.shape)[cells]
    options: Any = {
        "observed": rows.values[cells],
        "dims": ("row", "channel") if seen.all() else "cell",
    }
    if rows.gauges is None:
        pm.Normal("X", mu, sd, **options)
        return
    low, high, step = (np.broadcast_to(x, seen.shape)[cells] for x in rows.gauges)

    def logp(X: Any, mu: Any, sd: Any) -> Any:
        """A cell that stands for an interval has that interval's probability."""
        inexact, far = (low >= X) | (high <= X) | (step > 0), pt.abs(X - mu) + 40 * sd
        lower = X - pt.switch((low >= X) | ~inexact, far, step / 2)
        upper = X + pt.switch(high <= X, far, step / 2)
        within = log_diff_normal_cdf(mu, sd, upper, lower)
        return pt.switch(inexact, within, pm.logp(pm.Normal.dist(mu, sd), X))

    def random(mu: Any, sd: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
        X, on_grid = rng.normal(mu, sd, size), rows.values[cells]
        steps = np.rint((X - on_grid) / np.where(step > 0, step, 1))
        return np.where(step > 0, on_grid + step * steps, X).clip(low, high)

    pm.CustomDist("X", mu, sd, logp=logp, random=random, **options)
