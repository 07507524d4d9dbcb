"""Metropolis on each row's missing, clipped and rounded cells, given u and the parameters.

Proposals leave a Gaussian stand-in invariant: the one for Gaussian sources, at parameters fixed
during warm-up. Only the sources' departure from that decides acceptance.
"""

import math
from typing import NamedTuple

import numpy as np

from bica.gaps.within_rows import Gaps
from bica.likelihood.noisy.rows import TiledRows, update_cross
from bica.likelihood.noisy.target import NoisyTarget, raw_parameters
from bica.likelihood.noisy.tiles import Layout
from bica.matrices import Floats, Integers, Singles, add_corner, invert, kernel, product

_ROUNDS = 4  # with fewer, the cells hold a sharp source's density back
_MOST_TRIES = 30  # reaches a limit that lies two sds from the stand-in's mean


class RowCells(NamedTuple):
    """One entry for each row with gaps. Its missing cells are the stand-in's mean plus root z."""

    places: Integers  # (row, [tile, place in it, number of cells])
    channels: Integers  # (row, cell)
    roots: Floats  # (row, cell, cell), lower triangular
    z: Floats  # (row, cell)
    centres: Singles  # (row, coordinate): the row at z = 0, as the tiles hold it
    inverse_basis: Floats
    bounds: Floats  # (2, row, cell): on root z
    rounds: int  # of proposals in a sweep


NO_CELLS = RowCells(
    places=np.zeros((0, 0), np.int64),
    channels=np.zeros((0, 0), np.int64),
    roots=np.zeros((0, 0, 0)),
    z=np.zeros((0, 0)),
    centres=np.zeros((0, 0), np.float32),
    inverse_basis=np.zeros((0, 0)),
    bounds=np.zeros((0, 0, 0)),
    rounds=0,
)


def fit_cells(
    gaps: Gaps,
    ends: Floats,
    layout: Layout,
    rows: TiledRows,
    basis: Floats,
    mean: Floats,
    covariance: Floats,
) -> RowCells:
    """The cells' present values, which `ends` (2, cell) bounds, under N(mean, covariance)."""
    tile, within = layout.tile[gaps.rows], layout.within[gaps.rows]
    x, inverse_basis = rows.tiles[tile, : len(basis), within] @ basis, np.linalg.inv(basis)
    shift, spread = gaps.conditional(x - mean, np.linalg.inv(covariance))
    centres, bounds = mean[gaps.channels] + shift, np.zeros((2, *shift.shape))
    bounds[:, gaps.real] = ends
    if (closed := np.isfinite(bounds).all(axis=0) & gaps.real).any():
        # The stand-in takes an interval for a normal measurement with a uniform law's variance.
        lower, upper = np.where(closed, bounds, [[[0]], [[1]]])
        weights = 12 * closed / (upper - lower) ** 2
        spread = np.linalg.inv(np.linalg.inv(spread) + weights[:, None] * np.eye(shift.shape[1]))
        centres += np.matvec(spread, weights * ((lower + upper) / 2 - centres))
    roots = np.linalg.cholesky(spread)
    deviations = (gaps.gathered(x) - centres) * gaps.real
    return RowCells(
        places=np.column_stack([tile, within, gaps.real.sum(axis=1)]),
        channels=np.ascontiguousarray(gaps.channels),
        roots=roots,
        z=np.linalg.solve(roots, deviations[:, :, None])[:, :, 0].copy(),
        centres=(gaps.filled(x, centres) @ inverse_basis).astype(np.float32),
        inverse_basis=inverse_basis,
        bounds=bounds - centres,
        rounds=_ROUNDS,
    )


@kernel
def propose_cells(
    cells: RowCells,
    rows: TiledRows,
    position: Floats,
    target: NoisyTarget,
    rng: np.random.Generator,
    log_weights: Floats,
) -> tuple[Floats, Floats]:
    """Put a proposal in the tiles. Returns its z, and the log weight that each row must beat."""
    precisions, pulls = _gaussian_factor(rows, position, target)
    proposal, hurdles = np.empty(cells.z.shape), np.empty(len(cells.z))
    move = np.empty(cells.z.shape[1])
    for row in range(len(hurdles)):
        tile, t, count = cells.places[row, 0], cells.places[row, 1], cells.places[row, 2]
        block = rows.blocks[tile]
        # Half the rows are proposed afresh. Short steps serve those that sit in a sharp mode.
        step = min(math.exp(6 * rng.random() - 3), 1.0)
        keep, hurdle = math.sqrt(1 - step * step), math.inf
        # A fresh proposal does not depend on the cells, so it may be redrawn until in bounds.
        for _ in range(1 if keep else _MOST_TRIES):
            hurdle = log_weights[tile, t]
            for i in range(count):
                proposal[row, i] = keep * cells.z[row, i] + step * rng.standard_normal()
                hurdle += 0.5 * (cells.z[row, i] ** 2 - proposal[row, i] ** 2)
                move[i], deviation = 0, 0.0
                for k in range(i + 1):
                    move[i] += cells.roots[row, i, k] * (proposal[row, k] - cells.z[row, k])
                    deviation += cells.roots[row, i, k] * proposal[row, k]
                if not cells.bounds[0, row, i] < deviation < cells.bounds[1, row, i]:
                    hurdle = math.inf
            if hurdle < math.inf:
                break
        hurdle += math.log(rng.random())
        for i in range(count):
            channel, pull = cells.channels[row, i], 0.0
            for c in range(pulls.shape[2]):
                pull += pulls[block, channel, c] * rows.tiles[tile, c, t]
            for k in range(count):
                pull += 0.5 * precisions[block, channel, cells.channels[row, k]] * move[k]
            hurdle += pull * move[i]
        hurdles[row] = hurdle
    _place(cells, rows, proposal)
    return proposal, hurdles


@kernel
def settle_cells(
    cells: RowCells, rows: TiledRows, proposal: Floats, hurdles: Floats, log_weights: Floats
) -> None:
    """Keep the proposals that passed, with their `log_weights`, and put back the rest."""
    for row in range(len(hurdles)):
        tile, t = cells.places[row, 0], cells.places[row, 1]
        if rows.log_weights[tile, t] > hurdles[row]:
            log_weights[tile, t] = rows.log_weights[tile, t]
            for i in range(cells.places[row, 2]):
                cells.z[row, i] = proposal[row, i]
    _place(cells, rows, cells.z)
    update_cross(rows)


@kernel
def _place(cells: RowCells, rows: TiledRows, z: Floats) -> None:
    tiles, inverse_basis = rows.tiles, cells.inverse_basis
    shift = np.empty(len(inverse_basis))
    for row in range(len(z)):
        for c in range(len(shift)):
            shift[c] = cells.centres[row, c]
        for i in range(cells.places[row, 2]):
            deviation, channel = 0.0, cells.channels[row, i]
            for k in range(i + 1):
                deviation += cells.roots[row, i, k] * z[row, k]
            for c in range(len(shift)):
                shift[c] += deviation * inverse_basis[channel, c]
        for c in range(len(shift)):
            tiles[cells.places[row, 0], c, cells.places[row, 1]] = shift[c]


@kernel
def _gaussian_factor(
    rows: TiledRows, position: Floats, target: NoisyTarget
) -> tuple[Floats, Floats]:
    """Outside the expectation, p(x) has the factor N(x; offset + a B, B'(V - lambda)B + Psi).

    Returns each block's precision, and the map from a row of `cross` to precision times deviation.
    """
    raw, _, psi = raw_parameters(position, target)
    (blocks, m), n = rows.guide_variance.shape, len(psi)
    columns = n + len(raw)
    to_deviation, weighted = np.empty((n, columns)), np.empty((n, m))
    for i in range(n):
        for c in range(columns - m):
            to_deviation[i, c] = target.basis[c, i] if c < n else -raw[m + c - n, i]
        for j in range(m):
            raw[j, i] = rows.B[j, i]
            to_deviation[i, columns - m + j] = -raw[j, i]
    precisions, pulls = np.zeros((blocks, n, n)), np.empty((blocks, n, columns))
    for block in range(blocks):
        for i in range(n):
            for j in range(m):
                weighted[i, j] = raw[j, i] * (rows.guide_variance[block, j] - rows.moved[j])
        covariance = product(weighted, raw[:m])
        for i in range(n):
            covariance[i, i] += psi[i]
        precision = invert(covariance)[0]
        np.dot(precision, to_deviation, pulls[block])
        add_corner(precisions[block], 1.0, precision)
    return precisions, pulls
