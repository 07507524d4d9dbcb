"""The part of the exact likelihood that visits every row.

The rows are held in a white basis as v, (coordinate, row). Noise and missing cells are latent, and
standard normal a priori. Given them the raw sources are linear in v, so a gradient is two matrix
products, and for each source a filter run forwards and backwards around a table look-up.
"""

import math
from typing import NamedTuple

import numpy as np

from bica.autoregression import innovations, pull_back, pull_back_one
from bica.densities.cubics import (
    LARGEST_KEY,
    MANTISSA_BITS,
    build_table,
    key_range,
    look_up,
    single,
    table_gradient,
    table_key,
)
from bica.matrices import (
    Floats,
    Integers,
    Singles,
    add_corner,
    add_term,
    kernel,
    product,
    softplus,
    transposed,
)

_CHUNK = 1024  # rows, whose bins then stay in the first-level cache


class BandedCells(NamedTuple):
    """The missing cells, in order of row. Each is its value in `Series.white` plus inv(L') u,
    where L L' is their precision under a Gaussian stand-in for the model.

    A softplus then bends a clipped cell to the far side of its limit.
    """

    rows: Integers
    channels: Integers
    root: Floats  # each row of L, from its first nonzero entry to its diagonal
    ends: Integers  # where each of those rows starts in `root`, and where the last one ends
    limits: Floats  # less the value in `Series.white`
    bends: Floats  # the softplus's width: negative for a cell below its limit, 0 if it has none
    openings: Floats  # output: the softplus's slope


class Series(NamedTuple):
    """The data, and the chain's state for each row."""

    white: Singles  # (coordinate, row)
    design: Singles  # (column, row)
    spans: Integers  # the rows that have innovations, in order of block
    block_ends: Integers  # of each block among the innovations, after a zero
    opening: Integers  # the other rows
    core: Floats  # (block, source): the tables' resolution
    bits: Integers
    cells: BandedCells
    latents: Singles  # (tile, 1, row): each source's noise if there is any, then the cells' u
    counts: Integers  # of latents in each tile
    forces: Singles  # output, like `latents`
    cross: Floats  # of the filtered rows, from which the leftover's density follows
    sources: Singles  # output (source, row)


class Slopes(NamedTuple):
    """Derivatives of the sources' log density."""

    sources: Singles
    filters: Floats
    variance: Floats
    mixtures: Floats


@kernel
def weigh_sources(
    series: Series, filters: Floats, variance: Floats, mixtures: Floats
) -> tuple[float, Slopes]:
    """The log density of `series.sources`, up to a constant; -inf on divergence.

    Opening rows are normal with that `variance`. `mixtures` is (block, source, 3, knot).
    """
    sources, ends, m = series.sources, series.block_ends, len(filters)
    slopes = Slopes(
        np.empty(sources.shape, single),
        np.zeros(filters.shape),
        np.zeros(m),
        np.zeros(mixtures.shape),
    )
    value, taps = 0.0, filters.astype(single)
    for j in range(m):
        z = innovations(sources[j : j + 1], taps[j : j + 1], series.spans)
        for block in range(len(mixtures)):
            value += _score_in_place(
                z[0, ends[block] : ends[block + 1]],
                mixtures[block, j],
                series.core[block, j],
                series.bits[block, j],
                slopes.mixtures[block, j],
            )
        pull_back_one(z[0], sources[j], taps[j], series.spans, slopes.sources[j], slopes.filters[j])
        for t in series.opening:
            pull = sources[j, t] / variance[j]
            value -= 0.5 * pull * sources[j, t]
            slopes.sources[j, t] -= pull
            slopes.variance[j] += 0.5 * (pull * pull - 1 / variance[j])
        value -= 0.5 * len(series.opening) * math.log(variance[j])
    return value, slopes


@kernel
def _score_in_place(
    values: Singles, mixture: Floats, core: float, bits: int, d_mixture: Floats
) -> float:
    """The values' summed log density. Each value is replaced by the log density's slope at it."""
    inverse_core = single(1 / core)
    lowest, highest = key_range(values, inverse_core)
    if lowest < -LARGEST_KEY or highest > LARGEST_KEY:
        return -math.inf
    shift = (MANTISSA_BITS - bits) & 31  # lets LLVM shift in 32 bits
    first_bin, unit = lowest >> shift, single(1 / (1 << shift))
    table = build_table(mixture, 0.0, first_bin, (highest >> shift) - first_bin + 1, core, shift)
    bins, cubics, moments = np.empty(_CHUNK, np.uint32), table.cubics, table.moments
    for start in range(0, len(values), _CHUNK):
        part = values[start : start + _CHUNK]
        for t in range(len(part)):
            key = table_key(part[t], inverse_core)
            bins[t] = (key >> shift) - first_bin
            part[t] = single(np.int32(key & ((1 << shift) - 1))) * unit
        for t in range(len(part)):
            part[t] = look_up(cubics, moments, bins[t], part[t])[1]
    return table_gradient(table, mixture, 0.0, d_mixture)


@kernel
def cell_latents(series: Series, latents: Singles) -> Singles:
    """The part of `series.latents`, or of its forces, that belongs to the missing cells."""
    width, count = latents.shape[2], len(series.cells.rows)
    first = len(latents) - (count + width - 1) // width
    return latents.reshape(-1)[first * width : first * width + count]


@kernel
def filled_rows(series: Series, to_white: Floats, effects: Floats) -> Singles:
    """The rows less those effects, with the missing cells at their present values."""
    cells, u = series.cells, cell_latents(series, series.latents)
    if not len(u) + len(effects):
        return series.white
    white, shifts = series.white.copy(), u.astype(np.float64)
    if len(effects):
        add_corner(white, single(-1), np.dot(effects.astype(single).T, series.design))
    for i in range(len(u) - 1, -1, -1):
        row = cells.root[cells.ends[i] : cells.ends[i + 1]]
        shift, earlier = shifts[i] / row[-1], shifts[i + 1 - len(row) : i]
        for k in range(len(earlier)):
            earlier[k] -= row[k] * shift
        if cells.bends[i]:
            beyond, log_slope = softplus((shift - cells.limits[i]) / cells.bends[i])
            cells.openings[i] = math.exp(log_slope)
            shift = cells.limits[i] + cells.bends[i] * beyond
        for c in range(len(white)):
            white[c, cells.rows[i]] += to_white[c, cells.channels[i]] * shift
    return white


@kernel
def push_cells(series: Series, to_white: Floats, d_white: Singles) -> float:
    """Carry slopes in the rows on to the cells' forces.

    The cells have no normal prior of their own, so the sampler's is taken out of the forces, and
    of the log density by the term returned, which also holds the Jacobian of the bends.
    """
    cells, u = series.cells, cell_latents(series, series.latents)
    forces, solved, squares = cell_latents(series, series.forces), np.empty(len(u)), 0.0
    for i in range(len(u)):
        row = cells.root[cells.ends[i] : cells.ends[i + 1]]
        rest, earlier = 0.0, solved[i + 1 - len(row) : i]
        for c in range(len(d_white)):
            rest += to_white[c, cells.channels[i]] * d_white[c, cells.rows[i]]
        if cells.bends[i]:
            rest = rest * cells.openings[i] + (1 - cells.openings[i]) / cells.bends[i]
            squares += 2 * math.log(cells.openings[i])
        for k in range(len(earlier)):
            rest = add_term(rest, -row[k] * earlier[k])
        solved[i] = rest / row[-1]
        forces[i] = solved[i] + u[i]
        squares += np.float64(u[i]) * u[i]
    return 0.5 * squares


@kernel
def weigh_leftover(
    series: Series, white: Singles, taps: Floats, opening_weight: float, precision: Floats
) -> Floats:
    """Set `series.cross` for these rows. Returns the slopes in them of -tr(precision cross) / 2.

    Every coordinate has the filter `taps`, and opening rows count with that weight.
    """
    n, rows = len(white), white.astype(np.float64)
    filters, first = np.empty((n, len(taps))), np.empty((n, len(series.opening)))
    for c in range(n):
        for k in range(len(taps)):
            filters[c, k] = taps[k]
        for at in range(len(series.opening)):
            first[c, at] = rows[c, series.opening[at]]
    filtered = innovations(rows, filters, series.spans)
    later, earlier = np.dot(filtered, filtered.T), product(first, transposed(first))
    slopes = pull_back(product(-precision, filtered), rows, filters, series.spans)[0]
    pulls = product(precision, first)
    for c in range(n):
        for i in range(n):
            series.cross[c, i] = later[c, i] + opening_weight * earlier[c, i]
        for at in range(len(series.opening)):
            slopes[c, series.opening[at]] -= opening_weight * pulls[c, at]
    return slopes
