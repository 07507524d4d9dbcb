"""Sources with memory: the priors on their filters and innovations, and their density."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bica.autoregression import RowOrder
from bica.densities.kernels import draw_mixture
from bica.matrices import Floats, kernel
from bica.model.spec import ExactConstants, ModelSpec

# Of what the sources' law is given: each block's weights, knots and bandwidths, then each source's
# filter and its variance, which the opening rows have.
LAW_SIGNATURE, LAW_DIMENSIONS = "(l,m,k),(l,m,k),(l,m,k),(m,p),(m)", (3, 3, 3, 2, 1)


class MemoryPrior(NamedTuple):
    filter_sd: Floats  # for each source
    log_scale_sd: float


def add_memory(spec: ModelSpec, constants: ExactConstants) -> None:
    if spec.lags:
        sd, start = constants.filter_sd[:, None], spec.pilot.filters[0]
        pm.Normal("filter", 0, sd, dims=("source", "lag"), initval=start)
    spread, start = spec.hyper.innovation_scale_sd, constants.start_scale[0]
    pm.LogNormal("innovation_scale", 0, spread, dims="source", initval=start)


@kernel
def memory_log_prior(prior: MemoryPrior, values: Floats, slopes: Floats) -> float:
    """`values` holds the filters (source, lag) and then the innovations' scales."""
    value, m = 0.0, len(prior.filter_sd)
    for j in range(m):
        lags, at_scale = len(values) // m - 1, len(values) - m + j
        for i in range(j * lags, (j + 1) * lags):
            value -= 0.5 * (values[i] / prior.filter_sd[j]) ** 2
            slopes[i] -= values[i] / prior.filter_sd[j] ** 2
        log_scale = math.log(values[at_scale])
        value -= 0.5 * (log_scale / prior.log_scale_sd) ** 2 + log_scale
        slopes[at_scale] -= (log_scale / prior.log_scale_sd**2 + 1) / values[at_scale]
    return value


def add_series(order: RowOrder, law: tuple[Any, ...], start: np.ndarray) -> Any:
    """The sources S, as a variable of the model."""
    return pm.CustomDist(
        "S",
        *law,
        pt.zeros(len(start)),
        logp=lambda S, *given: series_logp(order, S, *given[:5]),
        random=partial(batched_draws, partial(draw_series, order), LAW_DIMENSIONS),
        signature=f"{LAW_SIGNATURE},(t)->(t,m)",
        dims=("row", "source"),
        initval=start,
    )


def series_logp(
    order: RowOrder, S: Any, theta: Any, knots: Any, bandwidth: Any, filters: Any, variance: Any
) -> Any:
    block = order.block[order.later]
    z = filtered(order, S, filters)[:, :, None]
    terms = pt.log(theta)[block] + pm.logp(pm.Normal.dist(knots[block], bandwidth[block]), z)
    total = pt.logsumexp(terms, axis=2).sum()
    if order.lags:
        total += pm.logp(pm.Normal.dist(0, pt.sqrt(variance)), S[order.opening]).sum()
    return total


def filtered(order: RowOrder, series: Any, filters: Any) -> Any:
    past = (series[order.later - 1 - lag] * filters[..., lag] for lag in range(order.lags))
    return series[order.later] - sum(past)


def draw_series(order: RowOrder, *given: Any) -> np.ndarray:
    theta, knots, bandwidth, filters, variance, rng = given
    values = draw_mixture(order.block, theta, knots, bandwidth, rng)
    values[order.opening] = rng.standard_normal((len(order.opening), len(variance))) * variance**0.5
    return order.run_filter(values, filters)


def batched_draws(draw: Any, dimensions: Any, *given: Any, rng: Any, size: Any) -> np.ndarray:
    """Call `draw` on the leading parameters, without the axes that PyMC put before their own."""
    own = [np.reshape(x, np.shape(x)[-ndim:]) for x, ndim in zip(given, dimensions, strict=False)]
    tables = [draw(*own, rng) for _ in np.ndindex(size or ())]
    return np.reshape(tables, (*(size or ()), *tables[0].shape))
