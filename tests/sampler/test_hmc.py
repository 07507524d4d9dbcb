"""The Hamiltonian transition, on a density that has nothing to do with ICA."""

from typing import NamedTuple

import numba
import numpy as np

from bica.likelihood.prior import State
from bica.sampler.dynamics import Mass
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
    mass = Mass(np.arange(2), np.array([2]), root.ravel(), inverse.ravel(), np.zeros(2, np.int64))
    tuning = Tuning(np.array([0.5, 0.5]), 1.0, 2, 0.0, 0.5, 0.5, 0.0)
    scratch = np.zeros((2, 0, 1, 1), np.float32)
    work, position = NoLatents(scratch[0], np.zeros(0, np.int64)), np.zeros(2)
    out = Sweeps(np.empty((1, 2)), np.empty((1, 2)), np.empty((1, len(STATISTICS))))
    given = (
        position,
        cliff(position, 0, work, 0),
        0,
        work,
        0,
        mass,
        tuning,
        np.random.default_rng(0),
    )
    numba.njit(lambda *given: transition(*given))(*given, scratch, out, 0)
    assert not position.any()
    assert out.statistics[0, [*STATISTICS].index("diverging")]
