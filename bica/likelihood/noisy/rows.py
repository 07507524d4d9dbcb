"""The part of the likelihood that visits every row: two matrix products and a table look-up."""

import math
from typing import NamedTuple

import numpy as np

from bica.densities.cubics import (
    LARGEST_KEY,
    MANTISSA_BITS,
    CubicTable,
    build_table,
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
    entry_point,
    kernel,
)


class TiledRows(NamedTuple):
    """The data and the chain's state for each row, block by block, in tiles that fit the cache."""

    tiles: Singles  # (tile, [x in the pilot's basis, 1, design, a, u], row)
    counts: Integers  # rows in each tile; the rest is zero padding
    blocks: Integers  # of each tile
    first_tiles: Integers  # of each block, then the number of tiles
    cross: Floats  # (block, ...): cross-products of all but u
    guide_variance: Floats  # (block, source): V
    core: Floats  # (block, source): the tables' resolution
    bits: Integers
    shifts: Singles  # output (tile, source, row): v - a
    slopes: Singles  # output, likewise: the slope of the log weight in v
    L: Singles  # output (block, source, source)
    moved: Floats  # output: lambda
    B: Floats  # output, in its first columns
    log_weights: Floats  # output (tile, row): log prod_j g_j(v_j) / N(v_j; a_j, V_j)


@entry_point
def update_cross(rows: TiledRows) -> None:
    """Compute `rows.cross` from the tiles, in double precision."""
    size, width = rows.cross.shape[1], rows.tiles.shape[2]
    fixed, part, totals = np.empty((size, width)), np.empty((size, size)), rows.cross.reshape(-1)
    for i in range(len(totals)):
        totals[i] = 0
    for tile in range(len(rows.tiles)):
        for c in range(size):
            for t in range(width):
                fixed[c, t] = rows.tiles[tile, c, t]
        add_corner(rows.cross[rows.blocks[tile]], 1.0, np.dot(fixed, fixed.T, part))


@kernel
def weigh_rows(
    rows: TiledRows, block: int, shift_map: Floats, mixtures: Floats, d_mixtures: Floats
) -> tuple[float, Floats]:
    """Fill in a block's outputs, for v - a equal to its tiles' rows times `shift_map`.

    `mixtures` is (source, 3, knot): log weights, means and variances. Returns the sum of the log
    weights, which is -inf on divergence, and its derivative in `shift_map`.
    """
    columns, m = shift_map.shape
    start, stop = rows.first_tiles[block], rows.first_tiles[block + 1]
    reach = _shift_rows(rows, block, shift_map)
    d_shift_map = np.zeros((columns, m))
    tables = []
    for j in range(m):
        if reach[j, 0] < -LARGEST_KEY or reach[j, 1] > LARGEST_KEY:
            return -math.inf, d_shift_map
        shift = MANTISSA_BITS - rows.bits[block, j]
        first_bin = reach[j, 0] >> shift
        bins = (reach[j, 1] >> shift) - first_bin + 1
        core = rows.core[block, j]
        tables.append(build_table(mixtures[j], rows.moved[j], first_bin, bins, core, shift))

    value = 0.0
    part, width = np.empty((columns, m), single), rows.tiles.shape[2]
    bins_of_rows, work = np.empty(width, np.uint32), np.empty((2, width), single)
    for tile in range(stop - 1, start - 1, -1):  # the last tiles are still in the cache
        for t in range(width):
            rows.log_weights[tile, t] = 0
        for j in range(m):
            value += _look_up(rows, tile, j, tables[j], bins_of_rows, work)
        _cross(rows.tiles[tile], rows.slopes[tile], part)
        for c in range(columns):
            for j in range(m):
                d_shift_map[c, j] += part[c, j]
    for j in range(m):
        value += table_gradient(tables[j], mixtures[j], rows.moved[j], d_mixtures[j])
    return value, d_shift_map


@kernel
def _shift_rows(rows: TiledRows, block: int, shift_map: Floats) -> Integers:
    """Set `rows.shifts`. Returns each source's least and greatest table key."""
    columns, m = shift_map.shape
    factors, reach = np.empty((m, columns), single), np.zeros((m, 2), np.int64)
    for c in range(columns):
        for j in range(m):
            factors[j, c] = shift_map[c, j]
    for tile in range(rows.first_tiles[block], rows.first_tiles[block + 1]):
        np.dot(factors, rows.tiles[tile], rows.shifts[tile])
        for j in range(m):
            inverse_core, guide = single(1 / rows.core[block, j]), columns - 2 * m + j
            lowest, highest = np.int32(reach[j, 0]), np.int32(reach[j, 1])
            for t in range(rows.counts[tile]):
                key = table_key(rows.tiles[tile, guide, t] + rows.shifts[tile, j, t], inverse_core)
                lowest, highest = min(lowest, key), max(highest, key)
            reach[j, 0], reach[j, 1] = lowest, highest
    return reach


@kernel
def _look_up(
    rows: TiledRows, tile: int, j: int, table: CubicTable, bins: Integers, work: Singles
) -> float:
    """Add source j's factor to a tile's log weights and the table's moments, and set its slopes.

    Returns the guide's part of the log weights' sum. Only the middle loop cannot be vectorised.
    """
    block, count = rows.blocks[tile], rows.counts[tile]
    tiles, shifts, slopes, cubics = rows.tiles, rows.shifts, rows.slopes, table.cubics
    guide = tiles.shape[1] - 2 * shifts.shape[1] + j
    shift = (MANTISSA_BITS - rows.bits[block, j]) & 31  # lets LLVM shift in 32 bits
    first_bin = table.first_bin
    inverse_core, unit = single(1 / rows.core[block, j]), single(1 / (1 << shift))
    for t in range(count):
        key = table_key(tiles[tile, guide, t] + shifts[tile, j, t], inverse_core)
        bins[t] = (key >> shift) - first_bin
        work[0, t] = single(np.int32(key & ((1 << shift) - 1))) * unit
    for t in range(count):
        work[1, t], slopes[tile, j, t] = look_up(cubics, table.moments, bins[t], work[0, t])
    precision, squares = single(1 / rows.guide_variance[block, j]), single(0)
    for t in range(count):
        pull = shifts[tile, j, t] * precision
        half_square = single(0.5) * pull * shifts[tile, j, t]
        slopes[tile, j, t] += pull
        rows.log_weights[tile, t] += work[1, t] + half_square
        squares = add_term(squares, half_square)
    return float(squares)


@kernel
def _cross(tile: Singles, slopes: Singles, result: Singles) -> None:
    """result = tile @ slopes.T, where BLAS would be slower for very few sources."""
    if len(slopes) > 4:
        np.dot(tile, slopes.T, result)
        return
    for c in range(len(tile)):
        for j in range(len(slopes)):
            inner = single(0)
            for t in range(tile.shape[1]):
                inner = add_term(inner, tile[c, t] * slopes[j, t])
            result[c, j] = inner
