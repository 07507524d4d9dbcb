"""Source densities tabulated on a grid, so that a pass over the data costs no exponentials.

The sources have mean 0 and variance 1. Grid nodes are even in sign(s) (sqrt(1 + |s|) - 1),
which is cheap to compute and keeps the grid short under heavy tails.
"""

import numpy as np

from bica.compiling import cached_kernel
from bica.densities.em import em_steps
from bica.densities.kernels import KernelMixture, kernel_matrix
from bica.densities.knots import asinh_knots, knot_counts

# A source is told from a Gaussian if its density gains this much log-likelihood, net of AIC's
# penalty. The search for independence lets true Gaussians gain a little by chance.
LEAST_GAIN = 3.0
_NODES_PER_UNIT = 96.0
_MARGIN = 12  # nodes beyond the values, which move as the unmixing does
_KNOT_COUNTS = knot_counts(6, 64)


@cached_kernel(fastmath=True)
def _position(value: float) -> float:
    return np.copysign(np.sqrt(1 + abs(value)) - 1, value) * _NODES_PER_UNIT


@cached_kernel(fastmath=True)
def _bin(values: np.ndarray, first: int, shares: np.ndarray) -> None:
    shares[:] = 0.0
    mass = 1 / len(values)
    for value in values:
        position = min(max(_position(value) - first, 0.0), len(shares) - 1.001)
        left = int(position)
        shares[left] += (left + 1 - position) * mass
        shares[left + 1] += (position - left) * mass


@cached_kernel(fastmath=True)
def _tabulate(nodes: np.ndarray, scores: np.ndarray, table: np.ndarray) -> None:
    """Rows of (node, loss, score, slope): the score is linear in a cell, the loss its integral."""
    loss = 0.0
    for cell in range(len(nodes) - 1):
        width = nodes[cell + 1] - nodes[cell]
        table[cell, 0], table[cell, 1], table[cell, 2] = nodes[cell], loss, scores[cell]
        table[cell, 3] = (scores[cell + 1] - scores[cell]) / width
        loss += (scores[cell + 1] + scores[cell]) / 2 * width


@cached_kernel(fastmath=True)
def _look_up(values: np.ndarray, first: int, table: np.ndarray, scores: np.ndarray) -> float:
    total = 0.0
    for row in range(len(values)):
        cell = int(min(max(_position(values[row]) - first, 0.0), len(table) - 1.0))
        offset = values[row] - table[cell, 0]
        scores[row] = table[cell, 2] + table[cell, 3] * offset
        total += table[cell, 1] + (table[cell, 2] + scores[row]) / 2 * offset
    return total / len(values)


class TabulatedDensity:
    """A Gaussian mixture for one source, with its number of knots chosen by AIC.

    Attributes
    ----------
    mixture : KernelMixture
    cost : float
        The AIC of the values first given, over twice their number.
    """

    def __init__(self, values: np.ndarray) -> None:
        ends = np.array([values.min(), values.max()])
        self._first = int(_position(ends[0])) - _MARGIN
        even = np.arange(self._first, int(_position(ends[1])) + _MARGIN + 1) / _NODES_PER_UNIT
        self._nodes = even * (np.abs(even) + 2)
        self._shares = np.empty(len(even))
        self._table = np.empty((len(even) - 1, 4))
        _bin(values, self._first, self._shares)

        fits = (self._fit(ends, count, len(values)) for count in _KNOT_COUNTS)
        self.cost, self.mixture, self._kernels = min(fits, key=lambda fit: fit[0])
        distances = self._nodes[:, None] - self.mixture.knots
        self._slopes = self._kernels * distances / self.mixture.bandwidths**2
        self.update(values)

    def _fit(
        self, ends: np.ndarray, count: int, rows: int
    ) -> tuple[float, KernelMixture, np.ndarray]:
        knots, half_gaps = asinh_knots(ends, count)
        # Few knots mean a smooth source, whose score is steadier under wider kernels.
        bandwidths = 2 * half_gaps * (0.6 + 3 / count)
        kernels = kernel_matrix(self._nodes, knots, bandwidths)
        weights = np.full(len(knots), 1 / len(knots))
        em_steps(kernels, self._shares, weights, 30)
        cost = len(knots) / rows - self._shares @ np.log(kernels @ weights)
        return cost, KernelMixture(knots, bandwidths, weights), kernels

    def update(self, values: np.ndarray) -> None:
        """Move the weights towards those that fit `values`, keeping the knots."""
        weights = self.mixture.weights
        _bin(values, self._first, self._shares)
        em_steps(self._kernels, self._shares, weights, 10)
        weights /= weights.sum()
        _tabulate(self._nodes, (self._slopes @ weights) / (self._kernels @ weights), self._table)

    def loss(self, values: np.ndarray, scores: np.ndarray) -> float:
        """The mean of -log f, up to a constant. Writes -f'/f at each value into `scores`."""
        return _look_up(values, self._first, self._table, scores)


def fitted_scores(source: np.ndarray) -> np.ndarray:
    """-f'/f at each value of a source, once standardised, for the density f fitted to it."""
    standard, scores = (source - source.mean()) / source.std(), np.empty(len(source))
    TabulatedDensity(standard).loss(standard, scores)
    return scores
