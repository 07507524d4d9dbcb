"""The posterior density in the coordinates that the sampler moves in.

A position is, end to end:

    Z (source, channel)  the raw mixing matrix in the pilot's basis, B = Z basis
    z (channel)          the raw offset in that basis
    s (noise group)      sigma itself, not its logarithm: the data often allow zero noise
    r (source, knot)     the weights, close to their square roots
    t (source)           smoothing plus noise variance, which is what the data measure
    the hyperparameters of the model's priors, unconstrained; any that vary by block come first

"Raw" means for the mixture at the fixed knots, before it is shifted and scaled to mean 0 and
variance 1. docs/sampler.md gives the reason for each choice.
"""

import math
from typing import NamedTuple

import numpy as np

from bica.likelihood.interface import LogPrior, State
from bica.likelihood.mixtures import Densities, block_mixtures, dirichlet_weights, mixture_gradient
from bica.likelihood.noisy.collapsed import log_likelihood, noise_gradient, source_noise
from bica.likelihood.noisy.rows import TiledRows
from bica.matrices import Floats, Integers, entry_point, kernel, product, transposed


class NoisyTarget(NamedTuple):
    """What stays fixed while a chain samples. Channels are divided by `scale` throughout."""

    basis: Floats  # (channel, channel): the pilot's mixing matrix, completed to a basis
    centre: Floats
    scale: Floats
    noise_group: Integers  # of each channel
    noise_unit: Floats  # of each group
    noise_floor: Floats  # a variance far below what the data resolve; keeps Psi invertible
    densities: Densities
    standardize: bool
    frame: Floats  # (2, source): the observed log scales and offsets
    frame_precision: float
    wall_width: Floats  # width of the wall in t at zero smoothing
    constants: Floats  # the data that the model's priors depend on
    most_lent: float = 8.0  # by a source, over its noise variance: R must vanish with the noise


@entry_point
def raw_parameters(position: Floats, target: NoisyTarget) -> tuple[Floats, Floats, Floats]:
    """B with its offset as a last row, sigma, and the diagonal of Psi."""
    m, n = len(target.wall_width), len(target.centre)
    sigma, psi = np.empty(len(target.noise_unit)), np.empty(n)
    for g in range(len(sigma)):
        sigma[g] = abs(position[(m + 1) * n + g]) * target.noise_unit[g]
    for i in range(n):
        psi[i] = (sigma[target.noise_group[i]] / target.scale[i]) ** 2 + target.noise_floor[i]
    return product(position[: (m + 1) * n].reshape(m + 1, n), target.basis), sigma, psi


@kernel
def evaluate(
    position: Floats, target: NoisyTarget, rows: TiledRows, first_block: int, log_prior: LogPrior
) -> State:
    """The log posterior given u, up to a constant, with its gradient and the model's parameters."""
    m, K = target.densities.knots.shape
    n = len(target.centre)
    at_z = m * n
    at_s = at_z + n
    at_r = at_s + len(target.noise_unit)
    at_t = at_r + m * K
    at_hyper = at_t + m
    scale, group = target.scale, target.noise_group
    gradient = np.zeros(len(position))

    raw, sigma, psi = raw_parameters(position, target)
    B, x_map = raw[:m], np.empty((n + 1, n))
    for i in range(n):
        x_map[n, i] = -raw[m, i]
        for c in range(n):
            x_map[c, i] = target.basis[c, i]
    noise = source_noise(B, psi)

    value, weights = dirichlet_weights(position[at_r:], target.densities, gradient[at_r:])
    theta, smoothing, opening = weights[0], np.zeros(m), np.zeros(m)
    for j in range(m if target.standardize else 0):
        excess = (position[at_t + j] - noise.Q[j, j]) / target.wall_width[j]
        softplus = max(excess, 0.0) + math.log1p(math.exp(-abs(excess)))
        smoothing[j] = target.wall_width[j] * softplus
        opening[j] = math.exp(excess - softplus)  # d smoothing / dt
        value += excess - softplus
    hyper = position[at_hyper:]
    mixtures = block_mixtures(target.densities, weights, smoothing, hyper)
    location = mixtures.location if target.standardize else np.zeros(m)
    spread = mixtures.spread if target.standardize else np.ones(m)

    A, mean = np.empty((m, n)), np.empty(n)
    for i in range(n):
        mean[i] = target.centre[i] + scale[i] * raw[m, i]
        for j in range(m):
            A[j, i] = spread[j] * B[j, i] * scale[i]
            mean[i] += location[j] * B[j, i] * scale[i]
    if not math.isfinite(value + noise.log_determinant):
        return State(-math.inf, gradient, gradient)
    prior = log_prior((A, mean, sigma, theta, smoothing, hyper, target.constants))[0]
    d_prior = prior[1:].copy()  # laid out like a position
    fit, d_B, d_offset, d_psi, d_kernels, d_Q = log_likelihood(
        rows, first_block, x_map, B, psi, noise, mixtures.kernels, target.most_lent
    )
    value += prior[0] + fit

    d_moments, d_log_theta = np.zeros((2, m)), np.zeros((m, K))
    for j in range(m):
        for i in range(n):
            d_A, d_mean = d_prior[j * n + i] * scale[i], d_prior[at_z + i] * scale[i]
            d_B[j, i] += d_A * spread[j] + d_mean * location[j]
            if target.standardize:
                d_moments[0, j] += d_mean * B[j, i]
                d_moments[1, j] += d_A * B[j, i] + 1 / spread[j]
        value += n * math.log(spread[j])  # the Jacobian of A = spread B
    d_smoothing, d_hyper = d_prior[at_t:], d_prior[at_hyper:]
    mixture_gradient(
        target.densities, mixtures, d_kernels, d_moments, d_log_theta, d_smoothing, d_hyper
    )
    for j in range(m):
        d_total = 0.0
        for k in range(K):
            d_log_theta[j, k] += d_prior[at_r + j * K + k] * theta[j, k]
            d_total += d_log_theta[j, k]
        for k in range(K):
            d_log_g = d_log_theta[j, k] - d_total * theta[j, k]
            gradient[at_r + j * K + k] += d_log_g * weights[2, j, k]
        if target.standardize:
            gradient[at_t + j] = (
                d_smoothing[j] * opening[j] + (1 - opening[j]) / target.wall_width[j]
            )
            d_Q[j, j] -= gradient[at_t + j]
    noise_gradient(noise, d_Q, d_B, d_psi)

    d_raw = np.empty((m + 1, n))
    for i in range(n):
        d_raw[m, i] = d_offset[i] + d_prior[at_z + i] * scale[i]
        gradient[at_s + group[i]] += 2 * d_psi[i] * sigma[group[i]] / (scale[i] * scale[i])
        for j in range(m):
            d_raw[j, i] = d_B[j, i]
    d_Z = product(d_raw, transposed(target.basis)).reshape(-1)
    for i in range(at_s):
        gradient[i] = d_Z[i]
    for i in range(at_s, at_r):
        gradient[i] += d_prior[i]
        gradient[i] *= math.copysign(target.noise_unit[i - at_s], position[i])
    for i in range(at_hyper, len(position)):
        gradient[i] = d_prior[i]

    for j in range(m):  # the frame, which holds the knots still against the data
        squares = 0.0
        for k in range(m):
            squares += position[j * n + k] ** 2
        stretch = 0.5 * math.log(squares) - target.frame[0, j]
        shift = position[at_z + j] - target.frame[1, j]
        value -= 0.5 * target.frame_precision * (stretch * stretch + shift * shift)
        gradient[at_z + j] -= target.frame_precision * shift
        for k in range(m):
            gradient[j * n + k] -= target.frame_precision * stretch * position[j * n + k] / squares

    draw = np.empty(at_hyper + len(d_prior) - len(position))
    filled = 0
    for part in (
        A.reshape(-1),
        mean,
        sigma,
        theta.reshape(-1),
        smoothing,
        d_prior[len(position) :],
    ):
        for i in range(len(part)):
            draw[filled + i] = part[i]
        filled += len(part)
    return State(value if math.isfinite(value) else -math.inf, gradient, draw)
