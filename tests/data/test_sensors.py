"""Stuck, clipped and coarsely rounded channels, which must not pass for sources."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

import bica
from bica.base import DataWarning
from bica.data.sensors import read_gauges, restored, stuck_cells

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


def test_stuck_cells_are_missing_in_new_rows_too():
    fit, new, missing = bica.BICA(**QUICK).fit(mixed(0)), mixed(1), mixed(1)
    new[:200, 0], missing[:200, 0] = 3, np.nan
    np.testing.assert_array_equal(fit.impute(new), fit.impute(missing))
    np.testing.assert_array_equal(fit.remove(new, [0]), fit.remove(missing, [0]))


def test_a_fit_that_kept_stuck_cells_knows_its_own_table(monkeypatch):
    """As a fit saved by bica 0.1.0 may have."""
    X, labels = mixed(0), np.arange(1000) // 500
    X[700:, 0] = 0
    with monkeypatch.context() as patch:
        patch.setattr("bica.data.screening.stuck_cells", lambda X: np.zeros(X.shape, bool))
        fit = bica.BICA(lags=0, **QUICK | {"draws": 10, "tune": 10}).fit(X, blocks=labels)
    np.testing.assert_array_equal(
        fit.transform(X)[:100], fit.transform(X[:100], blocks=labels[:100])
    )
    np.testing.assert_array_equal(fit.impute(X), X)


def test_only_coarse_channels_are_moved_and_their_grid_is_hidden():
    X = np.c_[np.round(mixed(0)[:, 0] * 2) / 2, np.round(mixed(0)[:, 1], 3)]
    X[5] = np.nan
    moved = restored(X, gauges := read_gauges(X))
    np.testing.assert_array_equal(gauges.step, [0.5, 0])
    np.testing.assert_array_equal(moved[:, 1], X[:, 1])
    assert abs(np.nanmean(np.exp(2j * np.pi * moved[:, 0] / 0.5))) < 0.02 + 4 / 1000**0.5


@given(st.floats(0.015, 0.3), st.sampled_from([0, 1]), st.integers(0, 20))
def test_a_clipped_channel_is_found_and_restored_beyond_its_limit(share, side, seed):
    X = mixed(seed)
    limits = np.array([-np.inf, np.inf])
    limits[side] = np.quantile(X[:, 0], [share, 1 - share][side])
    X[:, 0] = X[:, 0].clip(*limits)
    gauges = read_gauges(X)
    np.testing.assert_array_equal(gauges[:2], np.c_[limits, [-np.inf, np.inf]])
    moved = np.sign(restored(X, gauges) - X)
    np.testing.assert_array_equal(moved, gauges.clipped(X) * (2 * side - 1))


def test_a_clipped_wave_is_not_stuck():
    X = np.c_[np.sin(np.arange(3000) / 50.3).clip(max=0.7), np.tile(mixed(0)[:, 0], 3)]
    assert not stuck_cells(X).any()
    assert read_gauges(X).high[0] == 0.7


def test_true_extremes_are_not_limits():
    rng, coded = np.random.default_rng(0), mixed(0)[:, 0]
    coded[::20] = -200
    counts, square = rng.poisson(1, 1000), signal.square(np.arange(1000) / 40)
    silent = (rng.exponential(size=(1000, 2)) * (rng.random((1000, 2)) < 0.4)) @ MIXING
    for X in (np.c_[coded, counts, square], silent):
        assert np.isinf(read_gauges(X)[:2]).all()


@pytest.mark.parametrize("seed", range(4))
def test_rounding_does_not_draw_a_fit_to_the_grid(seed):
    X = np.round(2 * mixed(seed, ["laplace", "laplace"])) / 2
    fit = bica.BICA(**QUICK).fit(X)
    assert any("coarsely rounded" in note for note in fit.summary().notes)
    # The grid's own axes have an error of 0.4.
    for found in (fit, bica.MICA(random_state=0).fit(X)):
        assert bica.amari_error(found.mixing_, MIXING) < 0.2
