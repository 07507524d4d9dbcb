"""From the sampler's coordinates to each block's source densities, and gradients back again."""

import math
from typing import NamedTuple

import numpy as np

from bica.matrices import Floats, kernel


class Densities(NamedTuple):
    """The fixed part of the source densities. Without blocks there is one, of share 1."""

    knots: Floats
    kernel_variances: Floats
    concentration: float
    least_root: float  # r below which a weight is too small for the data to see
    radial_precision: float
    shares: Floats  # of the rows, by block


class Mixtures(NamedTuple):
    kernels: Floats  # (block, source, [log weight, mean, variance], knot)
    weights: Floats  # (block, source, knot)
    scales: Floats  # (block, source)
    location: Floats  # each source's mean over all blocks
    spread: Floats  # and its sd


@kernel
def dirichlet_weights(r: Floats, densities: Densities, gradient: Floats) -> tuple[float, Floats]:
    """Weights theta = g / sum(g), for g = r^2 (r^2 / (r^2 + least_root^2))^power.

    Above the least_root g is r^2, in which the likelihood's curvature is the same for every weight.
    Below it g is r^(1 / alpha), in which a sparse Dirichlet is flat. The total of g is
    independent of theta, so its law is free, and it is held near 1.

    Writes the log prior's gradient. Returns the log prior, and theta, log theta and d log g / dr
    as (3, source, knot).
    """
    m, K = densities.knots.shape
    alpha, least_root = densities.concentration, densities.least_root * densities.least_root
    power = 0.5 / alpha - 1
    result = np.empty((3, m, K))
    value = 0.0
    for j in range(m):
        total = 0.0
        for k in range(K):
            root = r[j * K + k]
            log_padded, below = (
                math.log(root * root + least_root),
                least_root / (root * root + least_root),
            )
            result[1, j, k] = (1 + power) * math.log(root * root) - power * log_padded
            result[0, j, k] = math.exp(result[1, j, k])
            result[2, j, k] = 2 * (1 + power * below) / root
            total += result[0, j, k]
            value += math.log(1 + power * below) - alpha * power * log_padded
            slope = -2 * power * root / (root * root + least_root)
            gradient[j * K + k] = slope * (alpha + below / (1 + power * below))
        log_total = math.log(total)
        pull = densities.radial_precision * log_total
        value -= 0.5 * pull * log_total
        for k in range(K):
            result[0, j, k] /= total
            result[1, j, k] -= log_total
            gradient[j * K + k] -= pull * result[0, j, k] * result[2, j, k]
    return value, result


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
