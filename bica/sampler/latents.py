"""Moves of each row's latent u, which lies in the last columns of its tile."""

import math

import numpy as np

from bica.sampler.matrices import Floats, Singles, add_term, kernel
from bica.sampler.rows import Rows


@kernel
def propose_latents(
    rows: Rows, keep: float, step: float, rng: np.random.Generator, old: Singles, hurdles: Floats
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
def settle_latents(rows: Rows, old: Singles, hurdles: Floats) -> float:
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
def turn_latents(rows: Rows, momenta: Singles, kick: float, angle: float) -> float:
    """Kick u's momentum by the rows' log weights, then follow u's normal prior exactly.

    Returns the energy of u under that prior.
    """
    m, width = momenta.shape[1:]
    force = np.empty((m, width), np.float32)
    # A rotation as three shears. By a rounded sine and cosine it would also rescale every u.
    push, shear = np.float32(kick), np.float32(math.tan(angle / 2))
    sine = np.float32(2 * shear / (1 + shear * shear))
    energy = 0.0
    for tile in range(len(momenta)):
        np.dot(rows.L[rows.blocks[tile]], rows.slopes[tile], force)
        for j in range(m):
            u, p = rows.tiles[tile, rows.tiles.shape[1] - m + j], momenta[tile, j]
            squares = np.float32(0)
            for t in range(width):
                pushed = p[t] + push * force[j, t]
                squares = add_term(squares, u[t] * u[t] + pushed * pushed)
                halfway = u[t] + shear * pushed
                pushed -= sine * halfway
                u[t], p[t] = halfway + shear * pushed, pushed
            energy += 0.5 * float(squares)
    return energy


@kernel
def draw_latent_momenta(rows: Rows, momenta: Singles, rng: np.random.Generator) -> float:
    """Returns the energy of u and its new momenta."""
    for tile in range(len(momenta)):
        for j in range(momenta.shape[1]):
            for t in range(rows.counts[tile]):
                momenta[tile, j, t] = rng.standard_normal()
    return turn_latents(rows, momenta, 0.0, 0.0)


@kernel
def copy_latents(source: Singles, destination: Singles, m: int) -> None:
    for tile in range(len(source)):
        for j in range(1, m + 1):
            old, new = (
                source[tile, source.shape[1] - j],
                destination[tile, destination.shape[1] - j],
            )
            for t in range(len(old)):
                new[t] = old[t]


@kernel
def tally(rows: Rows, totals: Singles) -> None:
    """Add each row's v - a, score of g and squared score to `totals`, for refitting the guide."""
    for tile in range(len(rows.tiles)):
        for j in range(rows.shifts.shape[1]):
            precision = 1 / rows.guide_variance[rows.blocks[tile], j]
            for t in range(rows.counts[tile]):
                score = rows.slopes[tile, j, t] - rows.shifts[tile, j, t] * precision
                totals[0, tile, j, t] += rows.shifts[tile, j, t]
                totals[1, tile, j, t] += score
                totals[2, tile, j, t] += score * score
