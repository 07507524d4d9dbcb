"""A mixture's log density as a cubic table, so that a row costs one look-up, not one per knot.

The nodes are floating-point numbers with few mantissa bits: their spacing doubles with each
doubling of |v| / core + 1. That covers any tail with a few hundred nodes, and a row's bin and
its place in the bin are read straight from the bits of that number.
"""

import math
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bica.matrices import Floats, Singles, add_term, inline_kernel, kernel

single = np.float32
MANTISSA_BITS = 23
# A key this large is 2^20 cores from the origin: only a diverging trajectory gets there.
LARGEST_KEY = 20 << MANTISSA_BITS
_BITS_OF_ONE = 0x3F800000
_REFERENCE_ROWS, _FRACTION = 5000, 1 / 3  # the nodes' spacing in kernel widths, at that many rows
_GAP_SHARE = 1 / 3  # of a knot's gap, that stands in for its kernel's width without smoothing
_SAME_PLACE = 0.2  # knots within this many widths count as one, so that the table stays short


class CubicTable(NamedTuple):
    first_bin: int
    nodes: Singles
    slopes: Singles  # of the log density, at the nodes
    shares: Singles  # (knot, node): each kernel's share of the density
    cubics: Singles  # (bin, 8): the value's, then the slope's, coefficients in the place in the bin
    moments: Floats  # (bin, 4): the sums of 1, t, t^2 and t^3 over the places t looked up so far


def table_resolution(knots: Floats, widths: Floats, rows: int) -> tuple[Floats, Floats]:
    """Each source's `core` and mantissa bits, for nodes a fraction of every kernel's width apart.

    The error of a row falls as the fourth power of that fraction. Over many rows, the part of the
    log-likelihood's error that varies between draws grows as the root of their count. With fewer
    rows the table is much of an evaluation's cost, so it coarsens faster than that.

    `widths` include smoothing, which can fall to nothing after tuning. The log density then bends
    sharply between knots, so the nodes are also a fraction of each knot's gap apart.
    """
    size = rows / _REFERENCE_ROWS
    fraction = min(0.75, _FRACTION * size ** (-0.125 if size > 1 else -0.375))
    distances = np.abs(knots[..., None] - knots[..., None, :])
    gaps = np.where(distances > widths[..., None] * _SAME_PLACE, distances, np.inf).min(axis=-1)
    spacing = np.minimum(fraction * widths, max(fraction, _FRACTION) * _GAP_SHARE * gaps)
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
def fast_exp(x: np.float32) -> np.float32:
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
def key_range(values: Any, inverse_core: np.float32) -> tuple[Any, Any]:
    """The least and greatest key among the values and zero."""
    lowest, highest = np.int32(0), np.int32(0)
    for t in range(len(values)):
        key = table_key(single(values[t]), inverse_core)
        lowest, highest = min(lowest, key), max(highest, key)
    return np.int64(lowest), np.int64(highest)


@kernel
def table_nodes(first_bin: int, count: int, core: float, shift: int) -> Singles:
    nodes = np.empty(count, single)
    for i in range(count):
        index = first_bin + i
        level = _reinterpret(np.int32((abs(index) << shift) + _BITS_OF_ONE))  # type: ignore[call-arg, var-annotated]
        nodes[i] = math.copysign((level - 1.0) * core, index)
    return nodes


@kernel
def build_table(
    mixture: Floats, blur: float, first_bin: int, bins: int, core: float, shift: int
) -> CubicTable:
    """Tabulate log(sqrt(2 pi) density) by Hermite cubics.

    `mixture` has the rows (log weight, mean, variance), and `blur` is added to each variance.
    """
    log_weights, means, variances = mixture[0], mixture[1], mixture[2]
    count = (bins + 8) // 8 * 8  # whole vectors
    nodes = table_nodes(first_bin, count, core, shift)
    shares = np.empty((len(means), count), single)
    peaks = np.empty(count, single)
    totals = np.empty(count, single)
    slopes = np.empty(count, single)
    for i in range(count):
        peaks[i], totals[i], slopes[i] = -1e30, 0, 0
    for k in range(len(means)):
        height = single(log_weights[k] - 0.5 * math.log(variances[k] + blur))
        mean, half_precision = single(means[k]), single(0.5 / (variances[k] + blur))
        for i in range(count):
            exponent = height - half_precision * (nodes[i] - mean) * (nodes[i] - mean)
            shares[k, i] = exponent
            peaks[i] = exponent if exponent > peaks[i] else peaks[i]
    for k in range(len(means)):
        mean, precision = single(means[k]), single(1 / (variances[k] + blur))
        for i in range(count):
            share = fast_exp(shares[k, i] - peaks[i])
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

    cubics = np.empty((bins, 8), single)
    for i in range(bins):
        width = np.float64(nodes[i + 1]) - nodes[i]
        rise = np.float64(peaks[i + 1]) - peaks[i]
        left, right = width * slopes[i], width * slopes[i + 1]
        bend, twist = 3 * rise - 2 * left - right, left + right - 2 * rise
        cubics[i, 0], cubics[i, 1], cubics[i, 2], cubics[i, 3] = peaks[i], left, bend, twist
        cubics[i, 4], cubics[i, 5], cubics[i, 6] = slopes[i], 2 * bend / width, 3 * twist / width
    return CubicTable(first_bin, nodes, slopes, shares, cubics, np.zeros((bins, 4)))


@intrinsic
def _add_powers(_context: Any, moments: Any, at: Any, place: Any) -> Any:
    """moments[at] += (1, place, place^2, place^3) as one vector, which LLVM would not find."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        doubles, lanes = (ir.VectorType(kind, 4) for kind in (ir.DoubleType(), ir.IntType(32)))
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.gep(builder.bitcast(data, doubles.as_pointer()), [arguments[1]])
        both = builder.insert_element(doubles(4 * [1.0]), arguments[2], lanes.element(1))
        factors = (lanes([0] * power + [1] * (4 - power)) for power in (1, 2, 3))
        powers = reduce(builder.fmul, (builder.shuffle_vector(both, both, x) for x in factors))
        builder.store(builder.fadd(builder.load(address, align=8), powers), address, align=8)

    return types.void(moments, types.uint64, types.float64), generate


@inline_kernel
def look_up(cubics: Singles, moments: Floats, at: int, t: np.float32) -> tuple[Any, Any]:
    """The value and slope at place t of a bin, which is counted in the moments."""
    value = cubics[at, 0] + t * (cubics[at, 1] + t * (cubics[at, 2] + t * cubics[at, 3]))
    slope = cubics[at, 4] + t * (cubics[at, 5] + t * cubics[at, 6])
    _add_powers(moments, at, t)  # type: ignore[call-arg]
    return value, slope


@kernel
def table_gradient(table: CubicTable, mixture: Floats, blur: float, gradient: Floats) -> float:
    """Write the gradient in `mixture` of the sum of the look-ups so far, and return that sum."""
    means, variances, moments = mixture[1], mixture[2], table.moments
    nodes, slopes, shares = table.nodes, table.slopes, table.shares
    d_value = np.zeros(len(nodes), single)
    d_slope = np.zeros(len(nodes), single)
    total = 0.0
    for i in range(len(moments)):
        s0, s1, s2, s3 = moments[i, 0], moments[i, 1], moments[i, 2], moments[i, 3]
        for power in range(4):
            total += moments[i, power] * table.cubics[i, power]
        width = nodes[i + 1] - nodes[i]
        d_value[i] += s0 - 3 * s2 + 2 * s3
        d_value[i + 1] += 3 * s2 - 2 * s3
        d_slope[i] += width * (s1 - 2 * s2 + s3)
        d_slope[i + 1] += width * (s3 - s2)
    for k in range(len(means)):
        mean, precision = single(means[k]), single(1 / (variances[k] + blur))
        d_weight, d_mean, d_variance = single(0), single(0), single(0)
        for i in range(len(nodes)):
            score = precision * (mean - nodes[i])
            d_score = shares[k, i] * d_slope[i]
            d_exponent = shares[k, i] * d_value[i] + d_score * (score - slopes[i])
            d_weight = add_term(d_weight, d_exponent)
            d_mean = add_term(d_mean, d_score * precision - d_exponent * score)
            by_value = single(0.5) * d_exponent * (score * score - precision)
            d_variance = add_term(d_variance, by_value - d_score * score * precision)
        gradient[0, k], gradient[1, k], gradient[2, k] = d_weight, d_mean, d_variance
    return total
