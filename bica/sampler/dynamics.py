"""Hamiltonian motion under a block-diagonal mass matrix."""

import math
from typing import NamedTuple

import numpy as np

from bica.matrices import Floats, Integers, add_term, kernel

_MOST_BOUNCES = 50  # for each coordinate, in one leapfrog step


class Mass(NamedTuple):
    """A block-diagonal mass matrix. A coordinate in no block never moves."""

    order: Integers  # the coordinates, block after block
    sizes: Integers
    root: Floats  # each block's Cholesky factor, flattened, end to end
    inverse: Floats
    positive: Integers  # in that order: 1 for a coordinate that bounces off zero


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
    """Move in straight lines, bouncing off zero in the positive coordinates.

    The density is even in each of those, so a bounce costs no accuracy. Crossing zero instead
    would reverse the coordinate's correlations, and the mass matrix would no longer fit.
    """
    full = np.zeros(len(position))
    add_product(mass, mass.inverse, momentum, 1.0, full)
    place, velocity = np.empty(len(mass.order)), np.empty(len(mass.order))
    for i in range(len(place)):
        place[i], velocity[i] = position[mass.order[i]], full[mass.order[i]]
    start, at = 0, 0
    for size in mass.sizes:
        x, v = place[start : start + size], velocity[start : start + size]
        positive = mass.positive[start : start + size]
        left = time
        for _ in range(_MOST_BOUNCES * size):
            flight, wall = left, -1
            for i in range(size):
                if (x[i] + flight * v[i] < 0) & (positive[i] == 1):
                    flight, wall = -x[i] / v[i], i
            for i in range(size):
                x[i] += flight * v[i]
            left -= flight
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
