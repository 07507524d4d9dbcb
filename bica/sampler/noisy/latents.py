"""Moves of each row's latent u, which lies in the last columns of its tile."""

import math

import numpy as np

from bica.likelihood.noisy.rows import TiledRows
from bica.matrices import Floats, Singles, kernel


@kernel
def propose_latents(
    rows: TiledRows,
    keep: float,
    step: float,
    rng: np.random.Generator,
    old: Singles,
    hurdles: Floats,
) -> None:
    """Replace u by keep * u + step * noise, and set the log weight that each row must beat.

    Either keep is 1, or keep^2 + step^2 is.
    """
    tiles, m = rows.tiles, rows.shifts.shape[1]
    first = tiles.shape[1] - m
    excess = 0.5 if keep == 1 else 0.0  # u's prior, for the one proposal that does not keep it
    for tile in range(len(tiles)):
        for t in range(rows.counts[tile]):
            hurdles[tile, t] += math.log(rng.random())
        for j in range(m):
            for t in range(rows.counts[tile]):
                before = tiles[tile, first + j, t]
                after = keep * before + (step * rng.standard_normal() if step else 0.0)
                old[tile, j, t], tiles[tile, first + j, t] = before, after
                hurdles[tile, t] += excess * (after * after - before * before)


@kernel
def settle_latents(rows: TiledRows, old: Singles, hurdles: Floats) -> float:
    """Put back the rows whose proposal failed. Returns the share that moved."""
    tiles, m = rows.tiles, rows.shifts.shape[1]
    first = tiles.shape[1] - m
    moved, count = 0, 0
    for tile in range(len(tiles)):
        count += rows.counts[tile]
        for t in range(rows.counts[tile]):
            if rows.log_weights[tile, t] > hurdles[tile, t]:
                moved += 1
            else:
                for j in range(m):
                    tiles[tile, first + j, t] = old[tile, j, t]
    return moved / count


@kernel
def tile_latents(rows: TiledRows, tile: int) -> Singles:
    return rows.tiles[tile, rows.tiles.shape[1] - rows.shifts.shape[1] :]


@kernel
def tile_forces(rows: TiledRows, tile: int, scratch: Singles) -> Singles:
    """The slope in u of the rows' log weights."""
    return np.dot(rows.L[rows.blocks[tile]], rows.slopes[tile], scratch)


@kernel
def tally(rows: TiledRows, totals: Singles) -> None:
    """Add each row's v - a, score of g and squared score to `totals`, for refitting the guide."""
    for tile in range(len(rows.tiles)):
        for j in range(rows.shifts.shape[1]):
            precision = 1 / rows.guide_variance[rows.blocks[tile], j]
            for t in range(rows.counts[tile]):
                score = rows.slopes[tile, j, t] - rows.shifts[tile, j, t] * precision
                totals[0, tile, j, t] += rows.shifts[tile, j, t]
                totals[1, tile, j, t] += score
                totals[2, tile, j, t] += score * score
