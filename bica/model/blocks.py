"""The priors on how each source's weights and scale vary between blocks of rows."""

import math
from typing import NamedTuple

import pymc as pm
import pytensor.tensor as pt

from bica.matrices import Floats, kernel
from bica.model.spec import ModelSpec


class BlockPrior(NamedTuple):
    tilt_sd: float
    shape: float  # of the inverse gamma prior on the variance of a source's log scales
    scale: float


def add_blocks(spec: ModelSpec) -> None:
    hyper, start = spec.hyper, spec.mixtures.start_log_scale
    pm.modelcontext(None).add_coord("block", range(len(start)))
    dims, zeros = ("block", "source", "knot"), 0 * start[:, :, None] * spec.mixtures.raw_knots
    pm.Normal("block_tilt", 0, hyper.block_tilt_sd, dims=dims, initval=zeros)
    spread = start.var(axis=0) + hyper.block_variance[1]
    variance = pm.InverseGamma(
        "block_variance", *hyper.block_variance, dims="source", initval=spread
    )
    centred = start - start.mean(axis=0)
    pm.Normal("block_log_scale", 0, pt.sqrt(variance), dims=dims[:2], initval=centred)


@kernel
def block_log_prior(prior: BlockPrior, m: int, K: int, values: Floats, slopes: Floats) -> float:
    """`values` holds the tilts (block, source, knot), the log scales (block, source) and each
    source's variance of those, end to end. It is empty if there are no blocks."""
    value, blocks = 0.0, max(len(values) - m, 0) // (m * (K + 1))
    at_scale, at_variance = blocks * m * K, blocks * m * (K + 1)
    for i in range(at_scale):
        value -= 0.5 * (values[i] / prior.tilt_sd) ** 2
        slopes[i] -= values[i] / prior.tilt_sd**2
    for j in range(m if blocks else 0):
        variance, power, scale = values[at_variance + j], prior.shape + 1 + blocks / 2, prior.scale
        for i in range(at_scale + j, at_variance, m):
            scale += 0.5 * values[i] ** 2
            slopes[i] -= values[i] / variance
        value -= power * math.log(variance) + scale / variance
        slopes[at_variance + j] += (scale / variance - power) / variance
    return value
