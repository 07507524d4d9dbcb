"""From the parameters to each block's Gaussian mixtures.

The first form, for NumPy or PyTensor, takes the model's free variables by name, with any leading
axes. The second is its kernel.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bica.matrices import Floats, kernel
from bica.model.sources import Densities
from bica.model.spec import ModelSpec


class RawMixtures(NamedTuple):
    """The mixtures at the raw knots, with a block axis before the source's if there are blocks."""

    weights: Any
    means: Any
    variances: Any
    location: Any  # each source's mean over all the rows
    spread: Any  # and its sd


def raw_mixtures(spec: ModelSpec, free: Mapping[str, Any]) -> RawMixtures:
    weights, means = free["theta"], spec.mixtures.raw_knots
    variances, share, axes = spec.mixtures.raw_bandwidth**2 + 0 * weights, np.ones(1), [-1]
    if "smoothing" in free:
        variances = variances + free["smoothing"][..., None]
    if "block_tilt" in free:
        weights = weights[..., None, :, :] * np.exp(free["block_tilt"])
        weights = weights / weights.sum(axis=-1, keepdims=True)
        scale = centred_exp(free["block_log_scale"])[..., None]
        means, variances = scale * means, scale**2 * variances[..., None, :, :]
        share, axes = spec.rows.shares[:, None, None], [-3, -1]
    first, second = ((weights * share * x).sum(tuple(axes)) for x in (means, means**2 + variances))
    return RawMixtures(weights, means, variances, first, (second - first**2) ** 0.5)


def derived_variables(spec: ModelSpec, free: Mapping[str, Any]) -> dict[str, Any]:
    """The model's deterministic variables. Their mixtures are those of sources of variance 1, or
    with memory those of such sources' innovations."""
    raw, variables = raw_mixtures(spec, free), {}
    origin, unit = raw.location[..., None], raw.spread[..., None]
    if spec.exact is not None:
        origin, unit = 0 * origin, 1 / free["innovation_scale"][..., None]
    shared = raw_mixtures(spec, {k: x for k, x in free.items() if k != "block_tilt"})
    variables["knots"] = (shared.means - origin) / unit
    variables["bandwidth"] = shared.variances**0.5 / unit
    if "block_tilt" in free:
        origin, unit = origin[..., None, :, :], unit[..., None, :, :]
        variables |= {"block_theta": raw.weights, "block_knots": (raw.means - origin) / unit}
        variables["block_bandwidth"] = raw.variances**0.5 / unit
    if "A_raw" in free:
        variables["A"] = raw.spread[..., None] * free["A_raw"]
        variables["mean"] = (raw.location[..., None] * free["A_raw"]).sum(axis=-2)
    if regression := spec.rows.regression:
        effects = free["effects"]
        variables["coefficients"] = regression.whitener @ effects
        variables["mean"] = free["average"] + regression.design(0 * regression.centre) @ effects
    if "group_sigma" in free:
        variables["sigma"] = free["group_sigma"][..., spec.noise_groups]
    return variables


def centred_exp(log_scale: Any) -> Any:
    """Scales (..., block, source) whose geometric mean over the blocks is 1."""
    return np.exp(log_scale - log_scale.mean(axis=-2, keepdims=True))


class Mixtures(NamedTuple):
    kernels: Floats  # (block, source, [log weight, mean, variance], knot)
    weights: Floats  # (block, source, knot)
    scales: Floats  # (block, source)
    location: Floats  # each source's mean over all blocks
    spread: Floats  # and its sd


@kernel
def block_mixtures(
    densities: Densities, weights: Floats, smoothing: Floats, by_block: Floats
) -> Mixtures:
    """`by_block` starts with the tilts (block, source, knot), then the log scales (block, source),
    if there are several blocks."""
    m, K = densities.knots.shape
    L = len(densities.shares)
    kernels, tilted, scales = np.empty((L, m, 3, K)), np.empty((L, m, K)), np.empty((L, m))
    location, spread = np.empty(m), np.empty(m)
    for j in range(m):
        centre, first, second = 0.0, 0.0, 0.0
        for block in range(L if L > 1 else 0):
            centre += by_block[L * m * K + block * m + j] / L
        for block in range(L):
            scale = math.exp(by_block[L * m * K + block * m + j] - centre) if L > 1 else 1.0
            scales[block, j], total = scale, 0.0
            for k in range(K):
                tilt = by_block[(block * m + j) * K + k] if L > 1 else 0.0
                kernels[block, j, 0, k] = weights[1, j, k] + tilt
                tilted[block, j, k] = weights[0, j, k] * (math.exp(tilt) if L > 1 else 1.0)
                total += tilted[block, j, k]
            log_total = math.log(total)
            for k in range(K):
                mean = scale * densities.knots[j, k]
                variance = scale * scale * (densities.kernel_variances[j, k] + smoothing[j])
                kernels[block, j, 0, k] -= log_total
                kernels[block, j, 1, k], kernels[block, j, 2, k] = mean, variance
                tilted[block, j, k] /= total
                share = densities.shares[block] * tilted[block, j, k]
                first += share * mean
                second += share * (mean * mean + variance)
        location[j], spread[j] = first, math.sqrt(second - first * first)
    return Mixtures(kernels, tilted, scales, location, spread)


@kernel
def mixture_gradient(
    densities: Densities,
    mixtures: Mixtures,
    d_kernels: Floats,
    d_moments: Floats,
    d_log_theta: Floats,
    d_smoothing: Floats,
    d_by_block: Floats,
) -> None:
    """Carry derivatives in the kernels and in (location, spread) on to the last three arguments,
    by adding to them."""
    L, m, K = mixtures.weights.shape
    kernels, weights = mixtures.kernels, mixtures.weights
    for j in range(m):
        d_second = 0.5 * d_moments[1, j] / mixtures.spread[j]
        d_first = d_moments[0, j] - 2 * mixtures.location[j] * d_second
        d_centre = 0.0
        for block in range(L):
            d_total, d_log_scale = 0.0, 0.0
            for k in range(K):
                share = densities.shares[block] * weights[block, j, k]
                mean, variance = kernels[block, j, 1, k], kernels[block, j, 2, k]
                d_mean = d_kernels[block, j, 1, k] + share * (d_first + 2 * d_second * mean)
                d_variance = d_kernels[block, j, 2, k] + share * d_second
                d_kernels[block, j, 0, k] += share * d_first * mean
                d_kernels[block, j, 0, k] += share * d_second * (mean * mean + variance)
                d_total += d_kernels[block, j, 0, k]
                d_log_scale += d_mean * mean + 2 * d_variance * variance
                d_smoothing[j] += d_variance * mixtures.scales[block, j] ** 2
            for k in range(K):
                d_tilt = d_kernels[block, j, 0, k] - d_total * weights[block, j, k]
                d_log_theta[j, k] += d_tilt
                if L > 1:
                    d_by_block[(block * m + j) * K + k] += d_tilt
            if L > 1:
                d_by_block[L * m * K + block * m + j] += d_log_scale
                d_centre += d_log_scale / L
        for block in range(L if L > 1 else 0):
            d_by_block[L * m * K + block * m + j] -= d_centre
