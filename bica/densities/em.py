"""Maximum-likelihood weights for kernels at fixed knots, by EM."""

import numba
import numpy as np

# Added to each knot's share of the data, because EM never revives a weight of zero.
_FLOOR = 1e-10


def gaussian_kernels(points: np.ndarray, knots: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
    """Each kernel's density at each point, as (points, knots). Never exactly zero."""
    squares = np.minimum(((points[:, None] - knots) / bandwidths) ** 2, 400)
    return np.exp(-squares / 2) / (np.sqrt(2 * np.pi) * bandwidths)


def bin_linearly(values: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """The share of the values at each node, each value split between its two neighbours."""
    position = np.interp(values, nodes, np.arange(len(nodes)))
    left = np.minimum(position.astype(int), len(nodes) - 2)
    upper = position - left
    counts = np.bincount(left, 1 - upper, len(nodes)) + np.bincount(left + 1, upper, len(nodes))
    return counts / len(values)


@numba.njit(cache=True, fastmath=True)
def em_steps(kernels: np.ndarray, shares: np.ndarray, weights: np.ndarray, steps: int) -> None:
    """Update `weights` in place by unconstrained EM; `shares` is the data's mass at each point."""
    pull = np.empty_like(weights)
    for _ in range(steps):
        pull[:] = 0.0
        for point in range(len(shares)):
            if shares[point] == 0:
                continue
            density = 0.0
            for knot in range(len(weights)):
                density += kernels[point, knot] * weights[knot]
            ratio = shares[point] / density
            for knot in range(len(weights)):
                pull[knot] += kernels[point, knot] * ratio
        for knot in range(len(weights)):
            weights[knot] = weights[knot] * pull[knot] + _FLOOR


def mixture_weights(values: np.ndarray, knots: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
    """Positive weights of Gaussian kernels at the knots, by unconstrained EM on binned values."""
    edges = np.unique(np.r_[np.min(values), knots, np.max(values)])
    nodes = np.interp(np.arange(8 * len(edges) - 7) / 8, np.arange(len(edges)), edges)
    weights = np.full(len(knots), 1 / len(knots))
    em_steps(gaussian_kernels(nodes, knots, bandwidths), bin_linearly(values, nodes), weights, 100)
    return weights / weights.sum()
