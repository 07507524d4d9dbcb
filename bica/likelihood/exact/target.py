"""The posterior of the model with memory, or without noise, in the sampler's coordinates.

docs/likelihood.md derives it. In the pilot's white basis a row is v = (y, r), where y has one
coordinate for each source. A position is, end to end:

    U (source, source)    the raw unmixing R = U origin, which gives the knots' own scale
    H (source, leftover)  the mixing outside y, so that A = diag(c) inv(R') [I, H] basis
    xi (source)           log c, in standard errors from the raw source's sd on the record
    zeta (channel)        the mean, in standard errors from the record's
    gamma (column, channel)  any effects less the pilot's, in the white basis
    s (noise group)       sigma itself, if there is noise
    phi (source, lag)     the filters
    r (source, knot)      the weights, close to their square roots
    the hyperparameters of the model's priors, unconstrained; any that vary by block come first

A direct position (see `likelihood.direct`) has the white A and log c in place of U, H and xi.
A name that starts with `d_` is the log density's derivative in that quantity.
"""

import math
from typing import NamedTuple

import numpy as np

from bica.compiling import borrowed
from bica.likelihood.direct import pull_through_derived, with_derived
from bica.likelihood.exact.series import (
    Series,
    filled_rows,
    push_cells,
    weigh_leftover,
    weigh_sources,
)
from bica.likelihood.prior import PriorFunctions, Priors, State, log_prior
from bica.matrices import (
    Floats,
    Integers,
    add_corner,
    cholesky,
    cholesky_gradient,
    entry_point,
    invert,
    kernel,
    product,
    transposed,
)
from bica.model.frame import normal_term, stretch_ties
from bica.model.mixtures import block_mixtures, mixture_gradient
from bica.model.sources import Densities, dirichlet_weights, root_gradient

single = np.float32


class ExactTarget(NamedTuple):
    """What stays fixed while a chain samples."""

    origin: Floats
    direct: bool
    to_white: Floats  # (coordinate, channel): v = to_white (x - centre)
    basis: Floats  # (coordinate, channel): x = centre + v basis
    covariance: Floats  # of v on the record
    noise_group: Integers  # of each channel; empty without noise
    densities: Densities
    heights: Floats  # (source, knot): their weighted sum measures a mixture's stretch
    frame: Floats  # (2, source): the observed stretch and log scale
    frame_sd: Floats
    level: Floats  # the observed mean of v
    level_sd: Floats
    outside: Floats  # the observed H, flattened
    outside_sd: Floats  # infinite if there is noise
    leftover_filter: Floats
    leftover_precision: Floats  # without noise, of r's innovations, padded to v's shape
    opening_weight: float
    priors: Priors


class Projection(NamedTuple):
    """How a row splits into a part that the sources explain, and the leftover N v."""

    P: Floats  # the raw sources are P v, less their noise
    Y: Floats  # P = R Y
    precision: Floats  # M = N' inv(N Psi N') N
    weighted: Floats  # inv(N Psi N') N
    log_determinant: float  # of N Psi N'
    Psi: Floats
    spread: Floats  # P (covariance - Psi)
    variance: Floats  # of each raw source on the record


class Blur(NamedTuple):
    """The noise in the raw sources is `root` times the latents. Without noise all are empty."""

    gains: Floats  # (source, channel)
    paths: Floats  # the gains times sigma
    root: Floats  # (source, source), of paths paths'
    inverse: Floats  # of the root, unless the mixture is square


@entry_point
def raw_unmixing(position: Floats, target: ExactTarget) -> tuple[Floats, Floats]:
    """R and H."""
    m, n = len(target.origin), len(target.basis)
    if not target.direct:
        H = position[m * m : m * n].reshape(m, n - m)
        return product(position[: m * m].reshape(m, m), target.origin), H
    white_A, within = position[: m * n].reshape(m, n), np.zeros((m, m))
    add_corner(within, 1.0, white_A)
    R = product(invert(product(within, transposed(within)))[0], within)
    tilted, H = product(transposed(R), white_A), np.empty((m, n - m))
    for j in range(m):
        for c in range(n - m):
            H[j, c] = tilted[j, m + c]
        for k in range(m):
            R[j, k] *= math.exp(position[m * n + j])
    return R, H


@kernel
def _pull_to_direct(
    R: Floats, tilted: Floats, d_R: Floats, d_H: Floats, scale: Floats, gradient: Floats
) -> None:
    """Set the slopes in a direct position's A, and add to those in log c. `tilted` is [I, H]."""
    m, n = tilted.shape
    d_tilted = np.zeros((m, n))
    for j in range(m):
        for c in range(m, n):
            d_tilted[j, c] = d_H[j, c - m]
        for k in range(m):
            gradient[m * n + j] += d_R[j, k] * R[j, k]
    d_raw = product(R, d_tilted)
    add_corner(d_raw, -1.0, product(R, product(transposed(d_R), R)))
    add_corner(d_raw, -1.0, product(product(R, d_tilted), transposed(tilted)))
    for j in range(m):
        for c in range(n):
            gradient[j * n + c] = d_raw[j, c] * scale[j]


@entry_point
def project(target: ExactTarget, R: Floats, H: Floats, sigma: Floats) -> Projection:
    """With noise the split is by generalised least squares. Without it, it is into y and r."""
    m, k = H.shape
    n = m + k
    Y, N, root = np.eye(m, n), np.eye(k, n, m), np.zeros((n, n))
    for i in range(len(target.noise_group)):
        for c in range(n):
            root[c, i] = target.to_white[c, i] * sigma[target.noise_group[i]]
    Psi = product(root, transposed(root))
    precision, weighted, log_determinant = target.leftover_precision, N, 0.0
    if k and len(sigma):
        for j in range(m):
            for c in range(k):
                N[c, j] = -H[j, c]
        inverse, log_determinant = invert(product(N, product(Psi, transposed(N))))
        weighted = product(inverse, N)
        precision = product(transposed(N), weighted)
        add_corner(Y, -1.0, product(Psi[:m], precision))
    P = product(R, Y)
    spread, variance = product(P, target.covariance), np.zeros(m)
    add_corner(spread, -1.0, product(P, Psi))
    for j in range(m):
        for c in range(n):
            variance[j] += spread[j, c] * P[j, c]
    return Projection(P, Y, precision, weighted, log_determinant, Psi, spread, variance)


@kernel
def _through_projection(
    split: Projection, R: Floats, d_P: Floats, d_variance: Floats, series: Series, d_H: Floats
) -> tuple[Floats, Floats]:
    """Carry derivatives in P and the variances, and the leftover's own, on to R and Psi, and by
    adding to `d_H`. `d_H` is empty unless the leftover is noise."""
    (m, n), rows = d_P.shape, series.white.shape[1]
    scaled = np.empty((m, n))
    for j in range(m):
        for c in range(n):
            d_P[j, c] += 2 * d_variance[j] * split.spread[j, c]
            scaled[j, c] = -d_variance[j] * split.P[j, c]
    d_Psi = product(transposed(split.P), scaled)
    if d_H.size:
        M, d_Y = split.precision, product(transposed(R), d_P)
        pull = product(transposed(split.Psi[:m]), d_Y)
        both = transposed(pull)  # minus the derivative in M, plus its transpose
        add_corner(both, 1.0, pull)
        add_corner(both, 1.0, series.cross)
        add_corner(d_Psi[:m], -1.0, product(d_Y, M))
        add_corner(d_Psi, 0.5, product(M, product(both, M)))
        add_corner(d_Psi, -0.5 * rows, M)
        add_corner(both, -1.0, product(both, product(M, split.Psi)))
        add_corner(both, 1.0 * rows, split.Psi)
        add_corner(d_H, 1.0, transposed(product(split.weighted, both))[:m])
    return product(d_P, transposed(split.Y)), d_Psi


@kernel
def _blur(target: ExactTarget, P: Floats, sigma: Floats) -> Blur:
    """In a square mixture each latent is a channel's own noise, which stays smooth as its sd passes
    zero. Otherwise most of that noise never reaches the sources, and would only hold sigma back."""
    (m, n), gains = P.shape, product(P[: len(P) * (len(sigma) > 0)], target.to_white)
    paths = gains.copy()
    for j in range(len(paths)):
        for i in range(n):
            paths[j, i] *= sigma[target.noise_group[i]]
    if m == n or not len(sigma):
        return Blur(gains, paths, paths, paths)
    root, inverse = cholesky(product(paths, transposed(paths)))
    return Blur(gains, paths, root, inverse)


@kernel
def _through_blur(
    target: ExactTarget, blur: Blur, sigma: Floats, d_root: Floats, d_P: Floats, d_sigma: Floats
) -> None:
    """Carry a derivative in the root on to P and sigma, by adding."""
    (m, n), d_paths = d_P.shape, d_root
    if m < n:
        d_square = cholesky_gradient(blur.root, blur.inverse, transposed(d_root))
        add_corner(d_square, 1.0, transposed(d_square))
        d_paths = product(d_square, blur.paths)
    for j in range(m):
        for i, group in enumerate(target.noise_group):
            d_sigma[group] += d_paths[j, i] * blur.gains[j, i]
            d_paths[j, i] *= sigma[group]
    add_corner(d_P, 1.0, product(d_paths, transposed(target.to_white)))


@kernel
def _visit_rows(
    target: ExactTarget,
    series: Series,
    split: Projection,
    sigma: Floats,
    filters: Floats,
    mixtures: Floats,
    effects: Floats,
    d_effects: Floats,
) -> tuple[float, Floats, Floats, Floats, Floats, Floats]:
    """The rows' log density without its determinants, and its derivatives in P, sigma, the
    filters, the variances and the mixtures. Sets the latents' forces, and adds to `d_effects`."""
    (m, n), rows = split.P.shape, series.white.shape[1]
    noisy, gaps = len(sigma) > 0, len(series.cells.rows) > 0
    white = filled_rows(series, target.to_white, effects)
    used = n if noisy else m  # the other columns of P are zero
    P = np.empty((m, used), single)
    for j in range(m):
        for c in range(used):
            P[j, c] = split.P[j, c]
    np.dot(P, white[:used], series.sources)
    blur = _blur(target, split.P, sigma)
    u = series.latents[: m * noisy].reshape(m * noisy, rows)
    if noisy:
        add_corner(series.sources, single(-1), np.dot(blur.root.astype(single), u))
    value, slopes = weigh_sources(series, filters, split.variance, mixtures)
    d_P, d_sigma = np.zeros((m, n)), np.zeros(len(sigma))
    add_corner(d_P, single(1), np.dot(slopes.sources, white[:used].T))

    if noisy:
        forces = series.forces[:m].reshape(m, rows)
        np.dot((-blur.root).astype(single).T, slopes.sources, forces)
        d_root = -np.dot(slopes.sources, u.T).astype(np.float64)
        _through_blur(target, blur, sigma, d_root, d_P, d_sigma)
    if gaps or len(effects):
        d_white = np.dot(split.P.astype(single).T, slopes.sources)
        if n > m:
            taps, weight = target.leftover_filter, target.opening_weight
            add_corner(d_white, 1.0, weigh_leftover(series, white, taps, weight, split.precision))
        value += push_cells(series, target.to_white, d_white)
        if len(effects):
            add_corner(d_effects, single(-1), np.dot(series.design, d_white.T))
    for c in range(n if n > m else 0):
        for i in range(n):
            value -= 0.5 * split.precision[c, i] * series.cross[c, i]
    return value, d_P, d_sigma, slopes.filters, slopes.variance, slopes.mixtures


def evaluate(
    position: Floats, target: ExactTarget, series: Series, functions: PriorFunctions
) -> State:
    """The log posterior given the latents, up to a constant, with its gradient and the draw."""
    target, series = borrowed((target, series))
    m, K = target.densities.knots.shape
    n, rows = series.white.shape
    at, noise_unit = target.priors.at, target.priors.noise.unit
    k, lags, groups = n - m, len(target.leftover_filter), len(noise_unit)
    at_xi = m * n
    at_zeta = at_xi + m
    at_gamma, p = at_zeta + n, len(series.design)
    at_s = at_gamma + p * n
    at_phi = at_s + groups
    at_r = at_phi + m * lags
    at_hyper = at_r + m * K
    position = with_derived(position, target.priors, functions)
    gradient, hyper = np.zeros(len(position)), position[at_hyper:]
    (R, H), d_H = raw_unmixing(position, target), gradient[m * m : at_xi].reshape(m, k)
    gamma, d_gamma = position[at_gamma:at_s].reshape(p, n), gradient[at_gamma:at_s].reshape(p, n)
    filters, sigma = position[at_phi:at_r].reshape(m, lags), np.empty(groups)
    for g in range(groups):
        sigma[g] = abs(position[at_s + g]) * noise_unit[g]

    gram_inverse, log_gram = invert(product(R, transposed(R)))
    inverse, split = product(gram_inverse, R), project(target, R, H, sigma)  # inv(R')
    tilted = np.eye(m, n)
    for j in range(m):
        for c in range(k):
            tilted[j, m + c] = H[j, c]
    white_A, scale, mean = product(inverse, tilted), np.empty(m), target.priors.levels[0].copy()
    xi, stretched = position[at_xi:at_zeta].copy(), 0 if target.direct else n
    value, weights = dirichlet_weights(position[at_r:], target.densities, gradient[at_r:])
    for j in range(m):
        log_c = 0.5 * math.log(split.variance[j]) - target.frame[1, j]
        if target.direct:
            xi[j] = (position[at_xi + j] - log_c) / target.frame_sd[1, j]
        log_c += target.frame_sd[1, j] * xi[j]
        # The last term is from the Jacobian of A and the innovations' scale, 1 / c, as is that in
        # the determinant below.
        value += -0.5 * xi[j] ** 2 + (stretched - 1) * log_c
        scale[j] = math.exp(-log_c)
        for c in range(n):
            white_A[j, c] /= scale[j]
    for c in range(n):
        zeta = position[at_zeta + c]
        value -= 0.5 * zeta * zeta
        for i in range(n):
            mean[i] += (target.level[c] + target.level_sd[c] * zeta) * target.basis[c, i]
    add_corner(mean[n:].reshape(p, n), 1.0, product(gamma, target.basis))
    power = rows if target.direct else rows - m - n
    value += 0.5 * power * log_gram - 0.5 * rows * split.log_determinant
    if not math.isfinite(value):
        return State(-math.inf, gradient, gradient)

    A, theta, smoothing = product(white_A, target.basis), weights[0], np.zeros(m)
    mixtures = block_mixtures(target.densities, weights, smoothing, hyper)
    parts = A.reshape(-1), mean, sigma, theta.reshape(-1), position[at_phi:at_r], scale
    prior, slopes, draw = log_prior(parts, hyper, target.priors, functions)
    fit, d_P, d_sigma, d_filters, d_variance, d_kernels = _visit_rows(
        target, series, split, sigma, filters, mixtures.kernels, gamma, d_gamma
    )
    value += prior + fit

    d_raw_A = product(slopes[: m * n].reshape(m, n), transposed(target.basis))
    for j in range(m):
        d_log_c = stretched - 1 - slopes[at.blocks - m + j] * scale[j]
        for c in range(n):
            d_log_c += d_raw_A[j, c] * white_A[j, c]
            d_raw_A[j, c] /= scale[j]
        pull = xi[j] / target.frame_sd[1, j]
        gradient[at_xi + j] = (d_log_c - pull) * (1.0 if target.direct else target.frame_sd[1, j])
        d_variance[j] += 0.5 * (pull if target.direct else d_log_c) / split.variance[j]
    for i, slope in enumerate(d_filters.reshape(-1)):
        gradient[at_phi + i] = slope + slopes[at.memory + i]
    d_R, d_Psi = _through_projection(split, R, d_P, d_variance, series, d_H[: m * (groups > 0)])
    d_inverse = product(d_raw_A, transposed(tilted))
    add_corner(d_R, -1.0, product(inverse, product(transposed(d_inverse), inverse)))
    add_corner(d_R, 1.0 * power, inverse)
    d_tilted = product(transposed(inverse), d_raw_A)
    for j in range(m):
        for c in range(k):
            d_H[j, c] += d_tilted[j, m + c]
    value += normal_term(H.reshape(-1), target.outside, target.outside_sd, gradient[m * m :])
    if target.direct:
        _pull_to_direct(R, tilted, d_R, d_H, scale, gradient)
    else:
        add_corner(gradient[: m * m].reshape(m, m), 1.0, product(d_R, transposed(target.origin)))
    add_corner(
        d_gamma,
        1.0,
        product(slopes[at.mean + n : at.sigma].reshape(p, n), transposed(target.basis)),
    )
    for c in range(n):
        gradient[at_zeta + c] = -position[at_zeta + c]
        for i in range(n):
            gradient[at_zeta + c] += slopes[at.mean + i] * target.basis[c, i] * target.level_sd[c]
    by_channel = product(d_Psi, target.to_white)
    for i in range(len(target.noise_group)):
        g = target.noise_group[i]
        for c in range(n):
            d_sigma[g] += 2 * sigma[g] * target.to_white[c, i] * by_channel[c, i]
    for g in range(groups):
        unit = math.copysign(noise_unit[g], position[at_s + g])
        gradient[at_s + g] = (d_sigma[g] + slopes[at.sigma + g]) * unit

    d_log_theta, d_theta, d_hyper = np.zeros((m, K)), slopes[at.theta :], slopes[at.blocks :]
    mixture_gradient(
        target.densities, mixtures, d_kernels, np.zeros((2, m)), d_log_theta, smoothing, d_hyper
    )
    value += stretch_ties(theta, target.heights, target.frame[0], target.frame_sd[0], d_theta)
    root_gradient(weights, d_theta, d_log_theta, gradient[at_r:])
    for i, slope in enumerate(d_hyper):
        gradient[at_hyper + i] = slope
    pull_through_derived(position, gradient, draw, target.priors, functions)
    return State(value if math.isfinite(value) else -math.inf, gradient, draw)
