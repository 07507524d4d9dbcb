"""The Hamiltonian transition, on a density that has nothing to do with ICA."""

from typing import NamedTuple

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bica.likelihood.prior import State
from bica.sampler.dynamics import Mass, confine, draw_momentum, drift, kinetic_energy
from bica.sampler.hmc import STATISTICS, Sweeps, Tuning, make_transition


class NoLatents(NamedTuple):
    tiles: np.ndarray
    counts: np.ndarray


@numba.njit
def cliff(position, target, work, log_prior):
    """Flat at the origin. Elsewhere the slope is so steep that a momentum's square overflows."""
    depth = 1e200 if position[0] else 0.0
    return State(-depth, np.array([depth, -3 * depth]), position)


def test_a_trajectory_whose_kinetic_energy_overflows_is_rejected():
    """With correlated coordinates, and fused products, that energy's sum can come to -inf."""
    transition = make_transition(
        cliff,
        numba.njit(lambda work, tile: work.tiles[tile]),
        numba.njit(lambda work, tile, scratch: scratch),
    )
    inverse = np.array([[1, 0.9], [0.9, 1]])
    root = np.linalg.cholesky(np.linalg.inv(inverse))
    walls = confine(inverse[None], np.arange(2)[None], 1, np.zeros((0, 2)))
    mass = Mass(
        np.arange(2), np.array([2]), root.ravel(), inverse.ravel(), np.zeros(2, np.int64), walls
    )
    tuning = Tuning(np.array([0.5, 0.5]), 1.0, 2, 0.0, 0.5, 0.5, 0.0)
    scratch = np.zeros((2, 0, 1, 1), np.float32)
    work, position = NoLatents(scratch[0], np.zeros(0, np.int64)), np.zeros(2)
    out = Sweeps(np.empty((1, 2)), np.empty((1, 2)), np.empty((1, len(STATISTICS))))
    arguments = (
        position,
        cliff(position, 0, work, 0),
        0,
        work,
        0,
        mass,
        tuning,
        np.random.default_rng(0),
    )
    numba.njit(lambda *given: transition(*given))(*arguments, scratch, out, 0)
    assert not position.any()
    assert out.statistics[0, [*STATISTICS].index("diverging")]


@numba.njit
def there_and_back(mass, position, rng):
    """A long drift and its reverse. Returns where each ends, and the change in energy."""
    momentum, moved = draw_momentum(mass, len(position), rng), position.copy()
    before = kinetic_energy(mass, momentum)
    drift(mass, moved, momentum, 5.0)
    back = moved.copy()
    drift(mass, back, -momentum, 5.0)
    return moved, back, kinetic_energy(mass, momentum) - before


@given(st.integers(0, 1000))
def test_a_drift_keeps_within_walls_and_can_be_undone(seed):
    rng = np.random.default_rng(seed)
    root = np.tril(rng.normal(0, 0.3, (5, 5)), -1) + np.eye(5)
    inverse, normals = np.linalg.inv(root @ root.T)[None], rng.normal(size=(4, 4))
    position = np.r_[rng.normal(size=4), 0.3]
    heights = normals @ position[:4]
    lower, upper = heights - [0, 1, 0.5, np.inf], heights + np.array([0, 1, np.inf, 0.5])
    walls = confine(inverse, np.arange(5)[None], 1, normals, lower, upper)
    mass = Mass(
        np.arange(5), np.array([5]), root.ravel(), inverse.ravel(), np.eye(5, dtype=int)[4], walls
    )
    moved, back, energy = there_and_back(mass, position, rng)
    found = normals @ moved[:4]
    assert (lower - 1e-9 < found).all() and (found < upper + 1e-9).all() and moved[4] >= 0
    assert np.abs(moved - position).max() > 1e-3
    np.testing.assert_allclose(back, position, atol=1e-6)
    assert energy == pytest.approx(0, abs=1e-9)
