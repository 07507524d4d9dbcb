"""A mixture fitted to one source of mean 0 and variance 1, for point estimates and the pilot.

The values are binned on the nodes of a cubic table, so that EM never visits the rows.
"""

import numpy as np

from bica.densities.cubics import (
    MANTISSA_BITS,
    build_table,
    fast_exp,
    key_range,
    single,
    table_key,
    table_nodes,
)
from bica.densities.em import em_steps
from bica.densities.kernels import KernelMixture
from bica.densities.knots import asinh_knots, knot_counts
from bica.matrices import Floats, Singles, entry_point, kernel

_KNOT_COUNTS = knot_counts(6, 64).tolist()
# Nodes are 1.5 / 2^6 apart near zero, which is half the bandwidth of the finest of those mixtures.
_CORE, _SHIFT = 1.5, MANTISSA_BITS - 6


class TabulatedDensity:
    """A Gaussian mixture for one source, with its number of knots chosen by AIC.

    Attributes
    ----------
    mixture : KernelMixture
    cost : float
        The AIC of the values first given, over twice their number.
    """

    def __init__(self, values: np.ndarray) -> None:
        ends = np.array([values.min(), values.max()], float)
        self._first, nodes = _nodes_around(ends)
        shares = _binned(values, self._first, len(nodes))
        occupied, shares = nodes[shares > 0], shares[shares > 0]

        def fit(count: int) -> tuple[float, KernelMixture]:
            knots, half_gaps = asinh_knots(ends, count)
            # Few knots mean a smooth source, whose score is steadier under wider kernels.
            bandwidths = half_gaps * (1.2 + 6 / count)
            kernels, weights = _kernels_at(occupied, knots, bandwidths), np.full(count, 1 / count)
            em_steps(kernels, shares, weights, 30)
            cost = count / len(values) - shares @ np.log(kernels @ weights / weights.sum())
            return cost, KernelMixture(knots, bandwidths, weights)

        # No mixture fits much better than the finest, which so bounds the counts worth trying.
        best = fit(_KNOT_COUNTS[-1])
        least_misfit = best[0] - _KNOT_COUNTS[-1] / len(values)
        for count in _KNOT_COUNTS[:-1]:
            if least_misfit + count / len(values) < best[0]:
                best = min(best, fit(count), key=lambda x: x[0])
        self.cost, self.mixture = best
        self._kernels = _kernels_at(nodes, self.mixture.knots, self.mixture.bandwidths)
        self.update(values)

    def update(self, values: np.ndarray) -> None:
        """Move the weights towards those that fit `values`, keeping the knots."""
        mixture, weights = self.mixture, self.mixture.weights
        em_steps(self._kernels, _binned(values, self._first, len(self._kernels)), weights, 10)
        weights /= weights.sum()
        self._parameters = np.array([np.log(weights), mixture.knots, mixture.bandwidths**2])

    def loss(self, values: np.ndarray, scores: np.ndarray) -> float:
        """The mean of -log f, up to a constant. Writes -f'/f at each value into `scores`."""
        return _loss(values, self._parameters, scores)


def fitted_scores(source: np.ndarray) -> np.ndarray:
    """-f'/f at each value of a source, once standardised, for the density f fitted to it."""
    standard, scores = (source - source.mean()) / source.std(), np.empty(len(source))
    TabulatedDensity(standard).loss(standard.astype(float, copy=False), scores)
    return scores


@entry_point
def _nodes_around(ends: Floats) -> tuple[int, Floats]:
    """The first bin and the nodes, with a few to spare: values move as the unmixing does."""
    lowest, highest = key_range(ends, single(1 / _CORE))
    first, last = (lowest >> _SHIFT) - 8, (highest >> _SHIFT) + 9
    return first, table_nodes(first, last - first + 1, _CORE, _SHIFT).astype(np.float64)


@entry_point
def _kernels_at(nodes: Floats, knots: Floats, bandwidths: Floats) -> Singles:
    """`kernel_matrix` in single precision, which is enough for EM and several times as fast."""
    by_knot = np.empty((len(knots), len(nodes)), single)
    for k in range(len(knots)):
        precision, peak = 1 / bandwidths[k], single(1 / bandwidths[k] / (2 * np.pi) ** 0.5)
        for at in range(len(nodes)):
            z = single((nodes[at] - knots[k]) * precision)
            by_knot[k, at] = peak * fast_exp(single(-0.5) * z * z)
    return by_knot.T


@kernel
def _keys(values: np.ndarray) -> np.ndarray:
    """In a loop of their own, which is vectorised and so never guesses at a value's sign."""
    keys = np.empty(len(values), np.int32)
    for t in range(len(values)):
        keys[t] = table_key(single(values[t]), single(1 / _CORE))
    return keys


@entry_point
def _binned(values: np.ndarray, first: int, count: int) -> Floats:
    """The share of the values at each node, each value split between its two neighbours."""
    shares, whole, keys = np.zeros(count, np.int64), 1 << _SHIFT, _keys(values)
    for t in range(len(keys)):
        place = min(max(keys[t] - first * whole, 0), (count - 1) * whole - 1)
        left, upper = np.uint64(place >> _SHIFT), place & (whole - 1)
        shares[left] += whole - upper
        shares[left + np.uint64(1)] += upper
    return shares / (whole * len(values))


@entry_point
def _loss(values: np.ndarray, mixture: Floats, scores: np.ndarray) -> float:
    """Unlike the sampler's look-up, this places a value in its bin in double precision, since a
    line search must see a change of a thousandth in a sum over millions of values."""
    lowest, highest = key_range(values, single(1 / _CORE))
    first, keys = lowest >> _SHIFT, _keys(values)
    table = build_table(mixture, 0.0, first, (highest >> _SHIFT) - first + 1, _CORE, _SHIFT)
    nodes, cubics, total = table.nodes.astype(np.float64), table.cubics.astype(np.float64), 0.0
    for at in range(len(cubics)):
        cubics[at, 7] = 1 / (nodes[at + 1] - nodes[at])  # in a place that the table leaves free
    for row in range(len(values)):
        at = np.uint64((keys[row] >> _SHIFT) - first)  # type: ignore[assignment]
        t = (values[row] - nodes[at]) * cubics[at, 7]
        total -= cubics[at, 0] + t * (cubics[at, 1] + t * (cubics[at, 2] + t * cubics[at, 3]))
        scores[row] = -(cubics[at, 4] + t * (cubics[at, 5] + t * cubics[at, 6]))
    return total / len(values)
