"""A mixture's log density as a cubic table, so that a row costs one look-up, not one per knot.

The nodes are floating-point numbers with few mantissa bits: their spacing doubles with each
doubling of |v| / core + 1. That covers any tail with a few hundred nodes, and a row's bin and
its place in the bin are read straight from the bits of that number.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from bica.sampler.matrices import Floats, Singles, kernel

single = np.float32
MANTISSA_BITS = 23
_BITS_OF_ONE = 0x3F800000


class Table(NamedTuple):
    first_bin: int
    nodes: Singles
    slopes: Singles  # of the log density, at the nodes
    shares: Singles  # (knot, node): each kernel's share of the density
    cubics: Floats  # (bin, 4): coefficients in the place within the bin
    inverse_widths: Floats


def table_resolution(knots: Floats, widths: Floats, rows: int) -> tuple[Floats, Floats]:
    """Each source's `core` and mantissa bits, for nodes a fraction of every kernel's width apart.

    The error of a row falls as the fourth power of that fraction, and the error of the
    log-likelihood grows as the root of the row count.
    """
    spacing = widths * min(0.75, 0.75 * (rows / 1000) ** -0.125)
    bits = np.ceil(np.log2(np.maximum(2 * np.abs(knots) / spacing, 8).max(axis=-1)))
    core = (2 ** bits[..., None] * spacing - np.abs(knots)).min(axis=-1)
    return core, bits


@intrinsic
def _reinterpret(_context: Any, value: Any) -> Any:
    """The float32 with an int32's bits, or the reverse."""
    target = types.int32 if value == types.float32 else types.float32

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return target(value), generate


@kernel
def _exp(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, to float32 rounding. Unlike a call to libm, this vectorises."""
    x = max(x, single(-60))
    power = np.floor(x * single(1.4426950408889634) + single(0.5))
    rest = x - power * single(0.6931471805599453)
    series = single(1 / 24) + rest * (single(1 / 120) + rest * single(1 / 720))
    series = single(1) + rest * (single(0.5) + rest * (single(1 / 6) + rest * series))
    scale = _reinterpret(np.int32((np.int32(power) + 127) << MANTISSA_BITS))  # type: ignore[call-arg, var-annotated]
    return (single(1) + rest * series) * scale


@kernel
def table_key(value: np.float32, inverse_core: np.float32) -> np.int32:
    """An integer that rises with `value`: the bin in its high bits, the place in its low ones."""
    distance = _reinterpret(abs(value) * inverse_core + single(1)) - _BITS_OF_ONE  # type: ignore[call-arg]
    return np.int32(distance if value >= 0 else -distance)


@kernel
def build_table(
    log_weights: Floats,
    means: Floats,
    variances: Floats,
    first_bin: int,
    bins: int,
    core: float,
    shift: int,
) -> Table:
    """Tabulate log(sqrt(2 pi) density) by Hermite cubics."""
    count = (bins + 8) // 8 * 8  # whole vectors
    nodes = np.empty(count, single)
    for i in range(count):
        index = first_bin + i
        level = _reinterpret(np.int32((abs(index) << shift) + _BITS_OF_ONE))  # type: ignore[call-arg, var-annotated]
        nodes[i] = math.copysign((level - 1.0) * core, index)

    shares = np.empty((len(means), count), single)
    peaks = np.empty(count, single)
    totals = np.empty(count, single)
    slopes = np.empty(count, single)
    for i in range(count):
        peaks[i], totals[i], slopes[i] = -1e30, 0, 0
    for k in range(len(means)):
        height = single(log_weights[k] - 0.5 * math.log(variances[k]))
        mean, half_precision = single(means[k]), single(0.5 / variances[k])
        for i in range(count):
            exponent = height - half_precision * (nodes[i] - mean) * (nodes[i] - mean)
            shares[k, i] = exponent
            peaks[i] = exponent if exponent > peaks[i] else peaks[i]
    for k in range(len(means)):
        mean, precision = single(means[k]), single(1 / variances[k])
        for i in range(count):
            share = _exp(shares[k, i] - peaks[i])
            shares[k, i] = share
            totals[i] += share
            slopes[i] += share * precision * (mean - nodes[i])
    for i in range(count):
        peaks[i] += np.log(totals[i])
        totals[i] = single(1) / totals[i]
        slopes[i] *= totals[i]
    for k in range(len(means)):
        for i in range(count):
            shares[k, i] *= totals[i]

    cubics = np.empty((bins, 4))
    inverse_widths = np.empty(bins)
    for i in range(bins):
        width = np.float64(nodes[i + 1]) - nodes[i]
        rise = np.float64(peaks[i + 1]) - peaks[i]
        left, right = width * slopes[i], width * slopes[i + 1]
        cubics[i, 0], cubics[i, 1] = peaks[i], left
        cubics[i, 2], cubics[i, 3] = 3 * rise - 2 * left - right, left + right - 2 * rise
        inverse_widths[i] = 1 / width
    return Table(first_bin, nodes, slopes, shares, cubics, inverse_widths)


@kernel
def table_gradient(table: Table, moments: Floats, means: Floats, variances: Floats) -> Floats:
    """The gradient of the rows' summed look-ups in (log weight, mean, variance) of each kernel.

    `moments` holds each bin's sums of 1, t, t^2 and t^3, for t a row's place in the bin.
    """
    nodes, slopes, shares = table.nodes, table.slopes, table.shares
    d_value = np.zeros(len(nodes), single)
    d_slope = np.zeros(len(nodes), single)
    for i in range(len(moments)):
        s0, s1, s2, s3 = moments[i, 0], moments[i, 1], moments[i, 2], moments[i, 3]
        width = nodes[i + 1] - nodes[i]
        d_value[i] += s0 - 3 * s2 + 2 * s3
        d_value[i + 1] += 3 * s2 - 2 * s3
        d_slope[i] += width * (s1 - 2 * s2 + s3)
        d_slope[i + 1] += width * (s3 - s2)
    gradient = np.empty((3, len(means)))
    for k in range(len(means)):
        mean, precision = single(means[k]), single(1 / variances[k])
        d_weight, d_mean, d_variance = single(0), single(0), single(0)
        for i in range(len(nodes)):
            score = precision * (mean - nodes[i])
            d_score = shares[k, i] * d_slope[i]
            d_exponent = shares[k, i] * d_value[i] + d_score * (score - slopes[i])
            d_weight += d_exponent
            d_mean += d_score * precision - d_exponent * score
            d_variance += single(0.5) * d_exponent * (score * score - precision)
            d_variance -= d_score * score * precision
        gradient[0, k], gradient[1, k], gradient[2, k] = d_weight, d_mean, d_variance
    return gradient
