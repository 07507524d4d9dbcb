"""Stuck and coarsely rounded channels, which must not pass for sources."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import bica
from bica.base import DataWarning
from bica.data.sensors import stuck_cells, unrounded

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
MIXING = np.array([[1, 0.3], [0.5, 1]])
QUICK = dict(draws=150, chains=2, random_state=0, progressbar=False)


def mixed(seed, laws=("laplace", "uniform")):
    return bica.simulate(laws, mixing=MIXING, noise=0.1, random_state=seed).X


@given(st.integers(0, 900), st.integers(50, 700), st.booleans())
def test_exactly_the_stuck_cells_are_marked(start, length, at_zero):
    X, expected = mixed(0), np.zeros((1000, 2), bool)
    X[start : start + length, 1] = 0 if at_zero else X[start, 1]
    X[::17, 1] = np.nan
    expected[start : start + length, 1] = True
    np.testing.assert_array_equal(stuck_cells(X), expected & ~np.isnan(X))


def test_true_runs_are_left_alone():
    rng, silence = np.random.default_rng(0), mixed(0)
    silence[300:600] = 0
    square, sparse = signal.square(np.arange(1000) / 40), rng.random(1000) < 0.03
    assert not stuck_cells(np.c_[square, sparse, np.round(mixed(0)), mixed(1)]).any()
    assert not stuck_cells(np.c_[silence, np.ones(1000)]).any()


def test_a_dead_sensor_gives_the_fit_of_missing_cells():
    dead, missing = mixed(0), mixed(0)
    dead[700:, 0], missing[700:, 0] = 0, np.nan
    with pytest.warns(DataWarning, match="'x0' is stuck at one value in 300 rows"):
        fit = bica.BICA(**QUICK).fit(dead)
    same = bica.BICA(**QUICK).fit(missing)
    np.testing.assert_array_equal(fit.mixing_, same.mixing_)
    np.testing.assert_array_equal(fit.transform(dead), same.transform(missing))
    assert not dead[700:, 0].any()  # the user's array is as it was


def test_only_coarse_channels_move_and_only_within_their_intervals():
    X = np.c_[np.round(mixed(0)[:, 0] * 2) / 2, np.round(mixed(0)[:, 1], 3)]
    X[5] = np.nan
    moved, steps = unrounded(X)
    np.testing.assert_array_equal(steps, [0.5, 0])
    np.testing.assert_allclose(np.nanmax(np.abs(moved - X), axis=0), [0.25, 0], atol=0.005)


@pytest.mark.parametrize("seed", range(4))
def test_rounding_does_not_draw_a_fit_to_the_grid(seed):
    X = np.round(2 * mixed(seed, ["laplace", "laplace"])) / 2
    fit = bica.BICA(**QUICK).fit(X)
    assert any("coarsely rounded" in note for note in fit.summary().notes)
    # The grid's own axes have an error of 0.4.
    for found in (fit, bica.MICA(random_state=0).fit(X)):
        assert bica.amari_error(found.mixing_, MIXING) < 0.2
