"""Maximum-likelihood weights for kernels at fixed knots, by EM."""

import numpy as np

from bica.compiling import cached_kernel
from bica.densities.kernels import kernel_matrix

# Added to each knot's share of the data, because EM never revives a weight of zero.
_FLOOR = 1e-10
_MAX_STEPS = 5000  # only ends an EM that creeps along a flat ridge


def bin_linearly(values: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The share of the values at each node, each value split between its two neighbours."""
    position = np.interp(values, nodes, np.arange(len(nodes)))
    left = np.minimum(position.astype(int), len(nodes) - 2)
    upper = position - left
    counts = np.bincount(left, 1 - upper, len(nodes)) + np.bincount(left + 1, upper, len(nodes))
    return counts / len(values)


@cached_kernel(fastmath=True, error_model="numpy")
def em_steps(kernels: np.ndarray, shares: np.ndarray, weights: np.ndarray, steps: int) -> None:
    """Update `weights` in place by unconstrained EM; `shares` is the data's mass at each point."""
    by_knot, ratios = np.ascontiguousarray(kernels.T), np.empty(len(shares), kernels.dtype)
    rounded = kernels.dtype.type
    for _ in range(steps):
        for point in range(len(shares)):
            ratios[point] = 0.0
        for knot in range(len(weights)):
            weight = rounded(weights[knot])
            for point in range(len(shares)):
                ratios[point] += weight * by_knot[knot, point]
        for point in range(len(shares)):
            ratios[point] = rounded(shares[point]) / ratios[point]
        for knot in range(len(weights)):
            pull = rounded(0)
            for point in range(len(shares)):
                pull += by_knot[knot, point] * ratios[point]
            weights[knot] = weights[knot] * pull + _FLOOR


def mixture_weights(values: np.ndarray, knots: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
    """Positive weights of Gaussian kernels at the knots, by unconstrained EM on binned values."""
    edges = np.unique(np.r_[np.min(values), knots, np.max(values)])
    nodes = np.interp(np.arange(8 * len(edges) - 7) / 8, np.arange(len(edges)), edges)
    weights = np.full(len(knots), 1 / len(knots))
    em_steps(kernel_matrix(nodes, knots, bandwidths), bin_linearly(values, nodes), weights, 100)
    return weights / weights.sum()


def constrained_weights(
    kernels: np.ndarray, shares: np.ndarray, constraints: np.ndarray, tolerance: float
) -> tuple[np.ndarray, int] | None:
    """EM under ``weights @ constraints = 0`` (section 3.3): the weights and the steps taken.

    `constraints` is (knots, constraints). Every step meets them, and EM stops once no weight
    moves by `tolerance`. Returns None if no positive weights can meet them.
    """
    constraints = _independent(constraints)
    weights = np.full(kernels.shape[1], 1 / kernels.shape[1])
    divisors = np.ones_like(weights)
    steps, change = 0, np.inf
    while change > tolerance and steps < _MAX_STEPS:
        masses = weights.copy()
        em_steps(kernels, shares, masses, 1)
        masses /= masses.sum()
        if not _solve_dual(masses, constraints, divisors):
            return None
        steps, change = steps + 1, np.abs(masses / divisors - weights).max()
        weights = masses / divisors
    return weights / weights.sum(), steps


def _independent(constraints: np.ndarray) -> np.ndarray:
    """An orthonormal set of equivalent constraints, whatever their units or repetitions."""
    lengths = np.linalg.norm(constraints, axis=0)
    basis, sizes, _ = np.linalg.svd(constraints[:, lengths > 0] / lengths[lengths > 0], False)
    return basis[:, sizes > 1e-10]


def _solve_dual(masses: np.ndarray, constraints: np.ndarray, divisors: np.ndarray) -> bool:
    """Update `divisors` in place so that masses / divisors is the M-step (3.11), if one exists.

    The divisors are 1 + constraints @ eta, where eta maximises the concave masses @ log(divisors).
    If the constraints cannot be met it has no maximum, and the weights' sum falls towards zero.
    """
    for _ in range(100):
        weights = masses / divisors
        gradient = weights @ constraints
        if weights.sum() < 1e-8:
            break
        if np.abs(gradient).max(initial=0) < 1e-14:
            return abs(weights.sum() - 1) < 1e-6
        hessian = (constraints.T * (weights / divisors)) @ constraints
        change = constraints @ np.linalg.lstsq(hessian, gradient)[0] / divisors
        change /= max(1, -change.min() / 0.9)
        while masses @ np.log1p(change) < -1e-15:
            change /= 2
        divisors *= 1 + change
    return False
