"""The priors on each source's mixture: its weights, and the smoothing of its kernels."""

import math
from typing import NamedTuple

import numpy as np
import pymc as pm

from bica.matrices import Floats, kernel
from bica.model.spec import ModelSpec


class Densities(NamedTuple):
    """The fixed part of the source densities. Without blocks there is one, of share 1."""

    knots: Floats
    kernel_variances: Floats
    concentration: float
    least_root: float  # r below which a weight is too small for the data to see
    radial_precision: float
    shares: Floats  # of the rows, by block


def add_weights(spec: ModelSpec) -> None:
    start = spec.mixtures.start_theta[0]
    alpha = np.full(start.shape, spec.mixtures.concentration)
    pm.Dirichlet("theta", alpha, dims=("source", "knot"), initval=start)


@kernel
def dirichlet_weights(r: Floats, densities: Densities, gradient: Floats) -> tuple[float, Floats]:
    """Weights theta = g / sum(g), for g = r^2 (r^2 / (r^2 + r0^2))^power.

    Above r0, the least root, g is r^2, in which the likelihood's curvature is the same for every
    weight. Below it g is r^(1 / alpha), in which a sparse Dirichlet is flat. The total of g is
    independent of theta, so its law is free, and it is held near 1.

    Writes the log prior's gradient. Returns the log prior, and theta, log theta and d log g / dr
    as (3, source, knot).
    """
    m, K = densities.knots.shape
    alpha, least = densities.concentration, densities.least_root**2
    power = 0.5 / alpha - 1
    result = np.empty((3, m, K))
    value = 0.0
    for j in range(m):
        total = 0.0
        for k in range(K):
            root = r[j * K + k]
            log_padded, below = math.log(root * root + least), least / (root * root + least)
            result[1, j, k] = (1 + power) * math.log(root * root) - power * log_padded
            result[0, j, k] = math.exp(result[1, j, k])
            result[2, j, k] = 2 * (1 + power * below) / root
            total += result[0, j, k]
            value += math.log(1 + power * below) - alpha * power * log_padded
            slope = -2 * power * root / (root * root + least)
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
def root_gradient(weights: Floats, d_theta: Floats, d_log_theta: Floats, d_r: Floats) -> None:
    """Carry slopes in theta (flattened) and in its log on to r, by adding to `d_r`."""
    m, K = d_log_theta.shape
    for j in range(m):
        d_total = 0.0
        for k in range(K):
            d_log_theta[j, k] += d_theta[j * K + k] * weights[0, j, k]
            d_total += d_log_theta[j, k]
        for k in range(K):
            d_r[j * K + k] += (d_log_theta[j, k] - d_total * weights[0, j, k]) * weights[2, j, k]


def weight_roots(theta: np.ndarray, densities: Densities) -> np.ndarray:
    """Solve g(r) = theta by Newton's method in log r^2, where g is convex or concave throughout."""
    power, least = 0.5 / densities.concentration - 1, 2 * np.log(densities.least_root)
    x = goal = np.log(np.maximum(theta, np.finfo(float).tiny))
    for _ in range(12):
        padded = np.logaddexp(x, least)
        x = x - (x + power * (x - padded) - goal) / (1 + power * np.exp(least - padded))
    return np.exp(x / 2)


def add_smoothing(spec: ModelSpec) -> None:
    """The variance that is added to all of a source's kernels."""
    start = spec.mixtures.raw_bandwidth.min(axis=1) ** 2
    pm.Gamma("smoothing", spec.hyper.smoothing_shape, 1.0, dims="source", initval=start)


@kernel
def smoothing_log_prior(shape: float, smoothing: Floats, d_smoothing: Floats) -> float:
    value = 0.0
    for j, variance in enumerate(smoothing):
        value += (shape - 1) * math.log(variance) - variance
        d_smoothing[j] += (shape - 1) / variance - 1
    return value
