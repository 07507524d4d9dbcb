"""The prior on the noise sd, and the data given the noise."""

import math
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bica.matrices import Floats, kernel
from bica.model.spec import ModelSpec, group_scale


class NoisePrior(NamedTuple):
    """Each sd is half-normal on the scale `unit`, or given a shape its square is inverse gamma."""

    unit: Floats
    shape: float = 0.0
    scale: float = 0.0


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
    if (given := spec.hyper.noise_variance) is None:
        pm.HalfNormal(name, unit, dims=dims, initval=start)
    else:
        log = pm.distributions.transforms.log
        pm.CustomDist(name, *given, dist=_root, default_transform=log, dims=dims, initval=start)


def _root(shape: Any, scale: Any, size: Any) -> Any:
    return pt.sqrt(pm.InverseGamma.dist(shape, scale, size=size))


@kernel
def noise_log_prior(prior: NoisePrior, sigma: Floats, d_sigma: Floats) -> float:
    value, power = 0.0, 2 * prior.shape + 1
    for g, sd in enumerate(sigma):
        if prior.shape:
            value -= power * math.log(sd) + prior.scale / sd**2
            d_sigma[g] += (2 * prior.scale / sd**2 - power) / sd
        else:
            value -= 0.5 * (sd / prior.unit[g]) ** 2
            d_sigma[g] -= sd / prior.unit[g] ** 2
    return value


def observe(values: np.ndarray, expected: Any, sigma: Any) -> None:
    seen = ~np.isnan(values)
    if seen.all():
        pm.Normal("X", expected, sigma, observed=values, dims=("row", "channel"))
        return
    cells, sd = np.nonzero(seen), pt.broadcast_to(sigma, expected.shape)
    pm.Normal("X", expected[cells], sd[cells], observed=values[seen], dims="cell")
