"""Source densities tabulated on a grid, so that a pass over the data costs no exponentials.

The sources have mean 0 and variance 1. Grid nodes are even in sign(s) (sqrt(1 + |s|) - 1),
which is cheap to compute and keeps the grid short under heavy tails.
"""

import numba
import numpy as np

from bica.densities.em import em_steps, gaussian_kernels
from bica.densities.knots import asinh_knots

_NODES_PER_UNIT = 64.0
_KNOT_COUNTS = (4, 5, 6, 8, 10, 12, 15, 18, 22, 27, 33, 40, 50, 64)
P = dict(width=1.0, pen=1.0, steps=30, spreads=(2.0,))


@numba.njit(cache=True, fastmath=True)
def _position(value: float) -> float:
    return np.copysign(np.sqrt(1 + abs(value)) - 1, value) * _NODES_PER_UNIT


@numba.njit(cache=True, fastmath=True)
def _bin(values: np.ndarray, first: int, shares: np.ndarray) -> None:
    shares[:] = 0.0
    mass = 1 / len(values)
    for value in values:
        position = min(max(_position(value) - first, 0.0), len(shares) - 1.001)
        left = int(position)
        shares[left] += (left + 1 - position) * mass
        shares[left + 1] += (position - left) * mass


@numba.njit(cache=True, fastmath=True)
def _tabulate(nodes: np.ndarray, scores: np.ndarray, table: np.ndarray) -> None:
    """Rows of (node, loss, score, slope): the score is linear in a cell, the loss its integral."""
    loss = 0.0
    for cell in range(len(nodes) - 1):
        width = nodes[cell + 1] - nodes[cell]
        table[cell, 0], table[cell, 1], table[cell, 2] = nodes[cell], loss, scores[cell]
        table[cell, 3] = (scores[cell + 1] - scores[cell]) / width
        loss += (scores[cell + 1] + scores[cell]) / 2 * width


@numba.njit(cache=True, fastmath=True)
def _look_up(values: np.ndarray, first: int, table: np.ndarray, scores: np.ndarray) -> float:
    total = 0.0
    for row in range(len(values)):
        cell = int(min(max(_position(values[row]) - first, 0.0), len(table) - 1.0))
        offset = values[row] - table[cell, 0]
        scores[row] = table[cell, 2] + table[cell, 3] * offset
        total += table[cell, 1] + (table[cell, 2] + scores[row]) / 2 * offset
    return total / len(values)


class TabulatedDensity:
    """A Gaussian mixture for one source, with its number of knots chosen by AIC."""

    def __init__(self, values: np.ndarray) -> None:
        ends = np.array([values.min(), values.max()])
        self._first = int(_position(ends[0])) - 8
        even = np.arange(self._first, int(_position(ends[1])) + 9) / _NODES_PER_UNIT
        self._nodes = even * (np.abs(even) + 2)
        self._shares = np.empty(len(even))
        self._table = np.empty((len(even) - 1, 4))
        _bin(values, self._first, self._shares)

        fits = [
            self._fit(*asinh_knots(ends, count, s), len(values))
            for count in _KNOT_COUNTS
            for s in P["spreads"]
        ]
        self.cost, self.knots, self.bandwidths, self.weights = min(fits, key=lambda fit: fit[0])
        self._kernels = gaussian_kernels(self._nodes, self.knots, self.bandwidths)
        self._pulls = self._kernels * (self._nodes[:, None] - self.knots) / self.bandwidths**2
        self.update(values)

    def _fit(
        self, knots: np.ndarray, bandwidths: np.ndarray, rows: int
    ) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        bandwidths = bandwidths * P["width"]
        kernels = gaussian_kernels(self._nodes, knots, bandwidths)
        weights = np.full(len(knots), 1 / len(knots))
        em_steps(kernels, self._shares, weights, P["steps"])
        cost = P["pen"] * len(knots) / rows - self._shares @ np.log(kernels @ weights)
        return cost, knots, bandwidths, weights

    def update(self, values: np.ndarray) -> None:
        """Move the weights towards those that fit `values`, keeping the knots."""
        _bin(values, self._first, self._shares)
        em_steps(self._kernels, self._shares, self.weights, 10)
        scores = (self._pulls @ self.weights) / (self._kernels @ self.weights)
        _tabulate(self._nodes, scores, self._table)

    def loss(self, values: np.ndarray, scores: np.ndarray) -> float:
        """The mean of -log f, up to a constant. Writes -f'/f at each value into `scores`."""
        return _look_up(values, self._first, self._table, scores)
