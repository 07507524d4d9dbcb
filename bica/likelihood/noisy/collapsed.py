"""The likelihood with sources and labels integrated out, and its gradient.

docs/likelihood.md derives it and defines the symbols. Here P = Q^-1 and G = (V + R)^-1.
A name that starts with `d_` is the log-likelihood's derivative in that quantity.
"""

import math
from typing import NamedTuple

import numpy as np

from bica.likelihood.noisy.rows import TiledRows, weigh_rows
from bica.matrices import (
    Floats,
    Integers,
    add_corner,
    cholesky,
    cholesky_gradient,
    invert,
    kernel,
    product,
    transposed,
)

# Moving all of the smallest eigenvalue into lambda would leave R singular.
_SHARE_MOVED = 0.98


class Noise(NamedTuple):
    """The channel noise as the sources see it."""

    weighted: Floats  # B Psi^-1
    P: Floats
    Q: Floats
    log_determinant: float  # of P


class Split(NamedTuple):
    """Q = diag(lambda) + R. T is Q plus what each source lends from its narrowest kernel."""

    moved: Floats  # lambda
    total: Floats  # the diagonal of T
    inverse: Floats  # of T
    share: float  # of `total` that stays in the kernels
    slope: Floats  # of log(share), in the inverse of T's correlation matrix
    narrowest: Integers  # (source, [block, knot])
    lent: Floats  # as a share of that kernel's variance


@kernel
def source_noise(B: Floats, psi: Floats) -> Noise:
    m, n = B.shape
    weighted = np.empty((m, n))
    for j in range(m):
        for i in range(n):
            weighted[j, i] = B[j, i] / psi[i]
    P = product(weighted, transposed(B))
    Q, log_determinant = invert(P)
    return Noise(weighted, P, Q, log_determinant)


@kernel
def split_noise(noise: Noise, mixtures: Floats, most_lent: float) -> Split:
    """A smooth source lends its kernels' width to R, so that a sharp one leaves less there.

    The lender's lambda may be negative. R blurs v, and where that blur spans a source's detail,
    u holds sigma still.
    """
    m = len(noise.Q)
    T, total, narrowest = noise.Q.copy(), np.empty(m), np.zeros((m, 2), np.int64)
    lent = np.empty(m)
    for j in range(m):
        least = math.inf
        for at in range(len(mixtures)):
            for k in range(mixtures.shape[3]):
                if mixtures[at, j, 2, k] < least:
                    least, narrowest[j, 0], narrowest[j, 1] = mixtures[at, j, 2, k], at, k
        lent[j] = 1 / (1 + least / (most_lent * T[j, j]))
        T[j, j] += lent[j] * least
        total[j] = T[j, j]
    P = invert(T)[0]

    # kappa = tr(C^-16)^(-1/16), a smooth lower bound on the correlation matrix's least eigenvalue
    size = 0.0
    for j in range(m):
        size += P[j, j] * total[j]
    first = np.empty((m, m))
    for j in range(m):
        for k in range(m):
            first[j, k] = P[j, k] * math.sqrt(total[j] * total[k]) / size
    power, fifteenth = first, first
    for _ in range(3):
        power = product(power, power)
        fifteenth = product(fifteenth, power)
    trace = 0.0
    for j in range(m):
        for k in range(m):
            trace += power[j, k] * power[j, k]
    kappa = trace ** (-1 / 16) / size
    moved = np.empty(m)
    for j in range(m):
        moved[j] = noise.Q[j, j] - (1 - _SHARE_MOVED * kappa) * total[j]
        for k in range(m):
            fifteenth[j, k] /= -trace * size
    return Split(moved, total, P, _SHARE_MOVED * kappa, fifteenth, narrowest, lent)


@kernel
def source_terms(
    rows: TiledRows,
    block: int,
    noise: Noise,
    moved: Floats,
    y_map: Floats,
    mixtures: Floats,
    d_mixtures: Floats,
) -> tuple[float, Floats, Floats]:
    """log N(y; a, V + R) plus the rows' log weights, with its derivatives in `y_map` and R.

    y is [x, 1, design] times `y_map`. `mixtures` is (source, 3, knot). It covers one block.
    """
    observed, m = y_map.shape
    V, cross = rows.guide_variance[block], rows.cross[block]
    count = cross[noise.weighted.shape[1], noise.weighted.shape[1]]
    R = np.empty((m, m))
    total = np.empty((m, m))
    e_map = np.zeros((observed + m, m))  # y - a, from [x, 1, design, a]
    for j in range(m):
        for k in range(m):
            R[j, k] = total[j, k] = noise.Q[j, k]
        R[j, j] -= moved[j]
        rows.moved[j] = moved[j]
        total[j, j] = R[j, j] + V[j]
        e_map[observed + j, j] = -1
        for i in range(observed):
            e_map[i, j] = y_map[i, j]
    G, log_determinant = invert(total)
    J = np.empty((m, m))
    for j in range(m):
        for k in range(m):
            J[j, k] = G[j, k] * V[k]
    root, inverse_root = cholesky(product(R, J))
    mean_map = product(e_map, J)
    shift_map = np.empty((observed + 2 * m, m))
    for j in range(m):
        for i in range(observed + m):
            shift_map[i, j] = mean_map[i, j]
        for k in range(m):
            shift_map[observed + m + k, j] = rows.L[block, k, j] = root[j, k]

    value, d_shift_map = weigh_rows(rows, block, shift_map, mixtures, d_mixtures)
    value -= 0.5 * count * log_determinant
    for j in range(m):
        value += 0.5 * count * math.log(V[j])

    e_transposed = transposed(e_map)
    crossed = product(cross, e_map)
    scatter = product(e_transposed, crossed)
    d_mean_map = d_shift_map[: observed + m]
    d_J = product(e_transposed, d_mean_map)
    d_RJ = cholesky_gradient(root, inverse_root, d_shift_map[observed + m :])  # R J = V - V G V
    d_G = np.empty((m, m))
    for j in range(m):
        for k in range(m):
            value -= 0.5 * G[j, k] * scatter[j, k]
            d_G[j, k] = d_J[j, k] * V[k] - 0.5 * scatter[j, k] - V[j] * d_RJ[j, k] * V[k]
    d_R = product(G, product(d_G, G))
    d_y_map = product(d_shift_map[:observed], transposed(J))
    quadratic = product(crossed[:observed], G)
    for j in range(m):
        for k in range(m):
            d_R[j, k] = -d_R[j, k] - 0.5 * count * G[j, k]
        for i in range(observed):
            d_y_map[i, j] -= quadratic[i, j]
    return value, d_y_map, d_R


@kernel
def log_likelihood(
    rows: TiledRows,
    first_block: int,
    x_map: Floats,
    B: Floats,
    psi: Floats,
    noise: Noise,
    mixtures: Floats,
    most_lent: float,
) -> tuple[float, Floats, Floats, Floats, Floats, Floats]:
    """log p(x, u) - log p(u), summed over the rows.

    A row less its offset is [x, 1, design] times `x_map`. `mixtures` is (block, source, 3, knot):
    log weights, means and variances, for the blocks from `first_block` on. Returns the value and
    the derivatives in B, the offset's rows, psi, the mixtures and Q, the last for `noise_gradient`.
    """
    (m, n), observed = B.shape, len(x_map)
    W = product(transposed(noise.weighted), noise.Q)
    y_map, split = product(x_map, W), split_noise(noise, mixtures, most_lent)
    d_mixtures, cross = np.zeros(mixtures.shape), np.zeros((observed, observed))
    value, d_y_map, d_Q = 0.0, np.zeros((observed, m)), np.zeros((m, m))
    for at in range(len(mixtures)):
        terms = source_terms(
            rows, first_block + at, noise, split.moved, y_map, mixtures[at], d_mixtures[at]
        )
        value += terms[0]
        add_corner(d_y_map, 1.0, terms[1])
        add_corner(d_Q, 1.0, terms[2])
        add_corner(cross, 1.0, rows.cross[first_block + at])
    count = cross[n, n]
    value -= 0.5 * count * (noise.log_determinant + n * math.log(2 * math.pi))

    d_W = product(transposed(x_map), d_y_map)
    d_weighted = product(noise.Q, transposed(d_W))
    d_offset, d_psi, d_B = np.zeros((observed - n, n)), np.empty(n), np.empty((m, n))
    for i in range(n):
        value -= 0.5 * count * math.log(psi[i])
        d_psi[i] = -0.5 * count / psi[i]
        for j in range(m):
            for k in range(observed - n):
                d_offset[k, i] -= d_y_map[n + k, j] * W[i, j]
            d_B[j, i] = d_weighted[j, i] / psi[i]
            d_psi[i] -= d_B[j, i] * noise.weighted[j, i]

    if n > m:  # the part of x that no y explains; y minimises it, so y's own change drops out
        fitted = product(y_map, B)
        residual_map = np.empty((observed, n))
        for c in range(observed):
            for i in range(n):
                residual_map[c, i] = x_map[c, i] - fitted[c, i]
        crossed = product(cross, residual_map)
        with_y = product(transposed(y_map), crossed)
        for i in range(n):
            squares = 0.0
            for c in range(observed):
                squares += residual_map[c, i] * crossed[c, i]
            value -= 0.5 * squares / psi[i]
            d_psi[i] += 0.5 * squares / (psi[i] * psi[i])
            for k in range(observed - n):
                d_offset[k, i] += crossed[n + k, i] / psi[i]
            for j in range(m):
                d_B[j, i] += with_y[j, i] / psi[i]

    # So far d_Q is d_R. Add the paths through lambda, then W and log |P|.
    d_log_kappa, d_total = 0.0, np.empty(m)
    for j in range(m):
        d_moved = -d_Q[j, j]
        for at in range(len(mixtures)):
            for k in range(mixtures.shape[3]):
                d_moved += d_mixtures[at, j, 2, k]
        d_log_kappa += d_moved * split.share * split.total[j]
        d_Q[j, j] += d_moved
        d_total[j] = d_moved * (split.share - 1)
    through_W = product(noise.weighted, d_W)
    d_inverse = np.empty((m, m))
    for j in range(m):
        for k in range(m):
            d_inverse[j, k] = d_log_kappa * split.slope[j, k]
            d_inverse[j, k] *= math.sqrt(split.total[j] * split.total[k])
            d_total[j] += d_inverse[j, k] * split.inverse[j, k] / split.total[j]
    through_T = product(split.inverse, product(d_inverse, split.inverse))
    for j in range(m):
        at, k = split.narrowest[j, 0], split.narrowest[j, 1]
        d_loan = d_total[j] - through_T[j, j]
        d_mixtures[at, j, 2, k] += d_loan * split.lent[j] ** 2
        d_Q[j, j] += d_total[j] + d_loan * most_lent * (1 - split.lent[j]) ** 2
        for k in range(m):
            d_Q[j, k] += through_W[j, k] - through_T[j, k] + 0.5 * count * noise.P[j, k]
    return value, d_B, d_offset, d_psi, d_mixtures, d_Q


@kernel
def noise_gradient(noise: Noise, d_Q: Floats, d_B: Floats, d_psi: Floats) -> None:
    """Carry a derivative in Q on to B and psi."""
    m, n = d_B.shape
    symmetric = np.empty((m, m))
    for j in range(m):
        for k in range(m):
            symmetric[j, k] = d_Q[j, k] + d_Q[k, j]
    unmixing = product(noise.Q, noise.weighted)
    pulled = product(symmetric, unmixing)
    through_Q = product(noise.Q, pulled)
    for j in range(m):
        for i in range(n):
            d_B[j, i] -= through_Q[j, i]
            d_psi[i] += 0.5 * pulled[j, i] * unmixing[j, i]
