"""Hamiltonian motion under a block-diagonal mass matrix."""

import math
from typing import NamedTuple

import numpy as np

from bica.matrices import Floats, Integers, add_term, kernel

_MOST_BOUNCES = 50  # for each coordinate, in one leapfrog step


class Walls(NamedTuple):
    """Each keeps normal @ x at or above its limit, for the coordinates x of one block."""

    first: Integers  # wall of each block, and then their number
    normals: Floats
    pushes: Floats  # the inverse mass times each normal
    limits: Floats


class Mass(NamedTuple):
    """A block-diagonal mass matrix. A coordinate in no block never moves."""

    order: Integers  # the coordinates, block after block
    sizes: Integers
    root: Floats  # each block's Cholesky factor, flattened, end to end
    inverse: Floats
    positive: Integers  # in that order: 1 for a coordinate that bounces off zero
    walls: Walls


@kernel
def add_product(mass: Mass, blocks: Floats, vector: Floats, factor: float, total: Floats) -> None:
    """total += factor * matrix @ vector, for one of `mass`'s block-diagonal matrices."""
    ordered = np.empty(len(mass.order))
    for i in range(len(ordered)):
        ordered[i] = vector[mass.order[i]]
    start, at = 0, 0
    for size in mass.sizes:
        part = ordered[start : start + size]
        block = blocks[at : at + size * size].reshape(size, size)
        for i in range(size):
            inner = 0.0
            for k in range(size):
                inner = add_term(inner, block[i, k] * part[k])
            total[mass.order[start + i]] += factor * inner
        start += size
        at += size * size


@kernel
def drift(mass: Mass, position: Floats, momentum: Floats, time: float) -> None:
    """Move in straight lines, bouncing off the walls, and off zero in the positive coordinates.

    The density is even in each of those, so a bounce costs no accuracy. Crossing zero instead
    would reverse the coordinate's correlations, and the mass matrix would no longer fit.
    """
    full = np.zeros(len(position))
    add_product(mass, mass.inverse, momentum, 1.0, full)
    place, velocity = np.empty(len(mass.order)), np.empty(len(mass.order))
    for i in range(len(place)):
        place[i], velocity[i] = position[mass.order[i]], full[mass.order[i]]
    start, at, walls = 0, 0, mass.walls
    for block, size in enumerate(mass.sizes):
        x, v = place[start : start + size], velocity[start : start + size]
        positive = mass.positive[start : start + size]
        left = time
        for _ in range(_MOST_BOUNCES * size):
            flight, wall = left, -1
            for i in range(size):
                if (x[i] + flight * v[i] < 0) & (positive[i] == 1):
                    flight, wall = -x[i] / v[i], i
            oblique, rate = -1, 0.0
            for k in range(walls.first[block], walls.first[block + 1]):
                height, approach = (
                    _inner(walls.normals[k], x) - walls.limits[k],
                    -_inner(walls.normals[k], v),
                )
                if approach > 0 and height < flight * approach:
                    flight, oblique, rate = max(height, 0.0) / approach, k, approach
            for i in range(size):
                x[i] += flight * v[i]
            left -= flight
            if oblique >= 0:
                impulse = 2 * rate / _inner(walls.normals[oblique], walls.pushes[oblique])
                for i in range(size):
                    momentum[mass.order[start + i]] += impulse * walls.normals[oblique, i]
                    v[i] += impulse * walls.pushes[oblique, i]
                continue
            if wall < 0:
                break
            column = mass.inverse[at + wall * size : at + (wall + 1) * size]
            impulse = -2 * v[wall] / column[wall]
            x[wall] = 0
            momentum[mass.order[start + wall]] += impulse
            for i in range(size):
                v[i] += impulse * column[i]
        if left > 0:  # only a diverging trajectory bounces that often
            x[0] = math.nan
        start += size
        at += size * size
    for i in range(len(place)):
        position[mass.order[i]] = place[i]


@kernel
def _inner(normal: Floats, vector: Floats) -> float:
    total = 0.0
    for i in range(len(vector)):
        total = add_term(total, normal[i] * vector[i])
    return total


def confine(
    inverses: np.ndarray, blocks: np.ndarray, count: int, normals: np.ndarray, *ends: np.ndarray
) -> Walls:
    """Keep `normals` times the first coordinates between the `ends`, lower and upper. Each normal
    lies within one of `blocks`, which are the first of `count`.

    Where the ends are equal, that direction is taken out of the block's inverse mass, in place.
    """
    if not len(normals):
        return Walls(np.zeros(count + 1, np.int64), np.zeros((0, 0)), np.zeros((0, 0)), np.zeros(0))
    (lower, upper), padded = ends, np.pad(normals, [(0, 0), (0, 1)])
    parts, first = [], np.zeros(count + 1, np.int64)
    for block, (inverse, at) in enumerate(zip(inverses, blocks, strict=True)):
        own = padded[:, np.minimum(at, normals.shape[1])]
        mine = own.any(axis=1)
        if len(level := own[mine & (lower == upper)]):
            held = np.linalg.qr((root := np.linalg.cholesky(inverse)).T @ level.T).Q
            inverse -= root @ held @ (root @ held).T
        floors, ceilings = (mine & np.isfinite(end) & (lower < upper) for end in ends)
        faces = np.vstack([own[floors], -own[ceilings]])
        parts.append((faces, faces @ inverse, np.r_[lower[floors], -upper[ceilings]]))
        first[block + 1 :] += len(faces)
    return Walls(
        first, *(np.ascontiguousarray(np.concatenate(x)) for x in zip(*parts, strict=True))
    )


@kernel
def draw_momentum(mass: Mass, size: int, rng: np.random.Generator) -> Floats:
    noise, momentum = np.empty(size), np.zeros(size)
    for i in range(size):
        noise[i] = rng.standard_normal()
    add_product(mass, mass.root, noise, 1.0, momentum)
    return momentum


@kernel
def kinetic_energy(mass: Mass, momentum: Floats) -> float:
    velocity, energy = np.zeros(len(momentum)), 0.0
    add_product(mass, mass.inverse, momentum, 0.5, velocity)
    for i in range(len(momentum)):
        energy += momentum[i] * velocity[i]
    return energy
