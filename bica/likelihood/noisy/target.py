"""The posterior density in the coordinates that the sampler moves in.

A position is, end to end:

    Z (source, channel)  the raw mixing matrix in the pilot's basis, B = Z basis
    z (level, channel)   the raw offset in that basis, and any effects less the pilot's
    s (noise group)      sigma itself, not its logarithm: the data often allow zero noise
    r (source, knot)     the weights, close to their square roots
    t (source)           smoothing plus noise variance, which is what the data measure
    the hyperparameters of the model's priors, unconstrained; any that vary by block come first

"Raw" means for the mixture at the fixed knots, before it is shifted and scaled to mean 0 and
variance 1. docs/sampler.md gives the reason for each choice. In a direct position (see
`likelihood.direct`) Z is A itself, and B follows from it.
"""

import math
from typing import NamedTuple

import numpy as np

from bica.compiling import borrowed
from bica.likelihood.direct import pull_through_derived, with_derived
from bica.likelihood.noisy.collapsed import log_likelihood, noise_gradient, source_noise
from bica.likelihood.noisy.rows import TiledRows
from bica.likelihood.prior import PriorFunctions, Priors, State, log_prior
from bica.matrices import Floats, Integers, add_corner, entry_point, product, softplus, transposed
from bica.model.frame import knot_ties
from bica.model.mixtures import block_mixtures, mixture_gradient
from bica.model.sources import Densities, dirichlet_weights, root_gradient


class NoisyTarget(NamedTuple):
    """What stays fixed while a chain samples. Channels are divided by their sd throughout."""

    basis: Floats  # (channel, channel): the pilot's mixing matrix, completed to a basis
    noise_group: Integers  # of each channel
    noise_floor: Floats  # a variance far below what the data resolve; keeps Psi invertible
    densities: Densities
    standardize: bool
    direct: bool
    frame: Floats  # (2, source): the observed log scales and offsets
    frame_precision: float
    wall_width: Floats  # width of the wall in t at zero smoothing
    priors: Priors
    most_lent: float = 8.0  # by a source, over its noise variance: R must vanish with the noise


@entry_point
def raw_parameters(position: Floats, target: NoisyTarget) -> tuple[Floats, Floats, Floats]:
    """Z and z in the channels' basis, sigma, and the diagonal of Psi."""
    m, scale, unit = len(target.wall_width), target.priors.scale, target.priors.noise.unit
    n, sigma, psi = len(scale), np.empty(len(unit)), np.empty(len(scale))
    at_s = m * n + target.priors.levels.shape[1]
    for g in range(len(sigma)):
        sigma[g] = abs(position[at_s + g]) * unit[g]
    for i in range(n):
        psi[i] = (sigma[target.noise_group[i]] / scale[i]) ** 2 + target.noise_floor[i]
    return product(position[:at_s].reshape(at_s // n, n), target.basis), sigma, psi


def evaluate(
    position: Floats,
    target: NoisyTarget,
    rows: TiledRows,
    first_block: int,
    functions: PriorFunctions,
) -> State:
    """The log posterior given u, up to a constant, with its gradient and the model's parameters."""
    target, rows = borrowed((target, rows))
    m, K = target.densities.knots.shape
    priors, at, n = target.priors, target.priors.at, len(target.basis)
    levels = priors.levels.shape[1] // n
    at_s = (m + levels) * n
    at_r = at_s + len(priors.noise.unit)
    at_t = at_r + m * K
    at_hyper = at_t + m
    scale, group, learned = priors.scale, target.noise_group, int(target.standardize)
    gradient = np.zeros(len(position))

    position = with_derived(position, priors, functions)
    raw, sigma, psi = raw_parameters(position, target)
    B, x_map = raw[:m], np.empty((n + levels, n))
    for i in range(n):
        for c in range(n + levels):
            x_map[c, i] = target.basis[c, i] if c < n else -raw[m + c - n, i]
    noise = blur = source_noise(B, psi)

    value, weights = dirichlet_weights(position[at_r:], target.densities, gradient[at_r:])
    smoothing, opening = np.zeros(m), np.zeros(m)
    for j in range(m * learned):
        share, log_slope = softplus((position[at_t + j] - blur.Q[j, j]) / target.wall_width[j])
        smoothing[j] = target.wall_width[j] * share
        opening[j] = math.exp(log_slope)  # d smoothing / dt
        value += log_slope
    hyper = position[at_hyper:]
    mixtures = block_mixtures(target.densities, weights, smoothing, hyper)
    location = mixtures.location if target.standardize else np.zeros(m)
    spread = mixtures.spread if target.standardize else np.ones(m)
    Z, frame = position[:at_s].reshape(m + levels, n), target.frame
    if target.direct:
        frame = frame.copy()
        for j in range(m):
            frame[0, j] += math.log(spread[j])
            for i in range(n):
                B[j, i] /= spread[j]
        noise = source_noise(B, psi)

    A, level = np.empty((m, n)), priors.levels[0].copy()
    for i in range(n):
        for k in range(levels):
            level[k * n + i] += scale[i] * raw[m + k, i]
        for j in range(m):
            rows.B[j, i] = B[j, i]
            A[j, i] = spread[j] * B[j, i] * scale[i]
            level[i] += location[j] * B[j, i] * scale[i]
    if not math.isfinite(value + noise.log_determinant):
        return State(-math.inf, gradient, gradient)
    theta = weights[0].reshape(-1)
    parts = A.reshape(-1), level[: len(level) * learned], sigma, theta, smoothing[: m * learned]
    prior, slopes, draw = log_prior(parts, hyper, priors, functions)
    fit, d_B, d_offset, d_psi, d_kernels, d_Q = log_likelihood(
        rows, first_block, x_map, B, psi, noise, mixtures.kernels, target.most_lent
    )
    d_Z = gradient[:at_s].reshape(m + levels, n)
    value += prior + fit + knot_ties(Z, frame, target.frame_precision, d_Z)

    d_moments, d_log_theta, d_smoothing = np.zeros((2, m)), np.zeros((m, K)), np.zeros(m)
    for i in range(n * learned):
        for k in range(levels):
            d_offset[k, i] += slopes[at.mean + k * n + i] * scale[i]
    for i in range(n):
        d_mean = slopes[at.mean + i] * scale[i] if learned else 0.0
        for j in range(m):
            d_A = slopes[j * n + i] * scale[i]
            d_B[j, i] += d_A * spread[j] + d_mean * location[j]
            d_moments[0, j] += d_mean * B[j, i]
            d_moments[1, j] += d_A * B[j, i] * learned
    if target.direct:
        noise_gradient(noise, d_Q, d_B, d_psi)
        d_Q = np.zeros((m, m))
    for j in range(m * learned):
        if target.direct:
            for i in range(n):
                d_moments[1, j] -= (d_B[j, i] * B[j, i] + d_Z[j, i] * Z[j, i]) / spread[j]
                d_B[j, i] /= spread[j]
        else:  # the Jacobian of A = spread B
            value += n * math.log(spread[j])
            d_moments[1, j] += n / spread[j]
    d_hyper = slopes[at.blocks :]
    mixture_gradient(
        target.densities, mixtures, d_kernels, d_moments, d_log_theta, d_smoothing, d_hyper
    )
    root_gradient(weights, slopes[at.theta :], d_log_theta, gradient[at_r:])
    for j in range(m * learned):
        d_t = (d_smoothing[j] + slopes[at.smoothing + j]) * opening[j]
        gradient[at_t + j] = d_t + (1 - opening[j]) / target.wall_width[j]
        d_Q[j, j] -= gradient[at_t + j]
    noise_gradient(blur, d_Q, d_B, d_psi)

    d_raw = np.empty((m + levels, n))
    for i in range(n):
        slopes[at.sigma + group[i]] += 2 * d_psi[i] * sigma[group[i]] / (scale[i] * scale[i])
        for j in range(m + levels):
            d_raw[j, i] = d_B[j, i] if j < m else d_offset[j - m, i]
    add_corner(d_Z, 1.0, product(d_raw, transposed(target.basis)))
    for g, unit in enumerate(priors.noise.unit):
        gradient[at_s + g] = slopes[at.sigma + g] * math.copysign(unit, position[at_s + g])
    for i, slope in enumerate(d_hyper):
        gradient[at_hyper + i] = slope
    pull_through_derived(position, gradient, draw, priors, functions)
    return State(value if math.isfinite(value) else -math.inf, gradient, draw)
