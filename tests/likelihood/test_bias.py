"""An error that the model cannot see widens the intervals of A, within whatever the prior says."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from faults import TWO, remembering

import bica
from bica.model.graph import ICAModel
from bica.model.spec import REFIT_SHARE, Departure, Inflation
from bica.trust.diagnostics import rhat_and_ess

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = dict(draws=400, chains=2, random_state=0, progressbar=False)
LEAK = np.array([[0, 0.2**2], [0, 0]])  # source 1 leaks into source 0, so map 1 moves along map 0
FOUND = {
    "departure": dict(departures={"steady mixing": Departure(LEAK, [])}),
    "outside": dict(departures={"enough sources": Departure(np.diag([0.2**2, 0]), [])}),
    "refits": dict(
        scatter=2 * LEAK / REFIT_SHARE, inflation=Inflation(np.ones((2, 2)), np.ones(2), 2.0)
    ),
}


def record(mixing=TWO, rows=1500, seed=0):
    return remembering(np.random.default_rng(seed), rows, 2) @ mixing


def drawn(X, found, lags=1, **options):
    """The spec and the draws of A, had the pilot found just that."""
    noise = "none" if lags else "shared"
    spec = bica.build_model(X, lags=lags, noise=noise, random_state=0, **options).spec
    findings = replace(spec.findings, **dict(departures={}, inflation=None) | FOUND[found])
    idata = bica.sample(ICAModel(replace(spec, findings=findings)), **SHORT)
    return spec, idata["posterior"]["A"].to_numpy()


def assert_sd(draws, expected):
    error = (2 * rhat_and_ess((draws - draws.mean()) ** 2)[1]) ** -0.5
    assert draws.std() == pytest.approx(expected, rel=4 * error)


@pytest.mark.parametrize(("found", "lags"), [("departure", 0), ("departure", 1), ("refits", 1)])
def test_a_map_is_as_uncertain_as_the_pilot_found(found, lags):
    X = np.random.default_rng(0).laplace(size=(1500, 2)) @ TWO
    spec, A = drawn(X, found, lags)
    turns = A @ spec.pilot.unmixing.T
    assert turns[..., 0, 1].std() < 0.05
    assert_sd(turns[..., 1, 0], np.hypot(0.2, turns[..., 0, 1].std()))


def test_a_move_in_any_direction_gets_twice_its_measured_variance():
    spec, A = drawn(np.random.default_rng(0).laplace(size=(6000, 2)), "outside")
    turns = A @ spec.pilot.unmixing.T
    assert turns[..., 1, :].std(axis=(0, 1)).max() < 0.05
    for coordinate in range(2):  # which share that variance
        assert_sd(turns[..., 0, coordinate], np.hypot(0.2, turns[..., 1, 1 - coordinate].std()))


def test_a_tight_prior_stays_tight():
    def prior(name, shape):
        return pm.Normal(name, TWO, [[0.1, 0.1], [0.002, 0.1]], shape=shape)

    assert_sd(drawn(record(), "departure", prior=prior)[1][..., 1, 0], 0.002)


@pytest.mark.parametrize("lags", [0, 1])
def test_no_draw_leaves_its_restrictions(lags):
    X = np.random.default_rng(0).laplace(size=(1500, 2)) @ [[1, 0], [0.1, 1]]
    A = drawn(X, "departure", lags, restrictions=[["+", "+"], [0, "+"]])[1]
    assert A.min() == 0
    assert not A[..., 0, 1].any()
    # N(0.1, 0.2^2) cut off at zero has an sd of 0.14, where the plain posterior's is 0.03.
    assert A[..., 1, 0].std() > 0.1


def test_intervals_reach_both_ends_of_a_change_that_takes_no_verdict(tmp_path):
    later = [[1, 0], [0.5, 1]] @ TWO
    X = np.vstack([record(rows=4000), record(later, rows=4000, seed=1)])
    fit, plain = (bica.BICA(correction=x, **SHORT).fit(X) for x in (True, False))
    assert fit.identified_.all()

    def reached(fit):
        maps = fit.posterior_["A"].to_numpy() @ np.linalg.inv(TWO)
        moved = maps[:, :, np.abs(maps.mean(axis=(0, 1))[:, 1]).argmax()]
        lower, upper = np.quantile(moved[..., 0] / moved[..., 1], [0.05, 0.95])
        return [lower < 0, upper > 0.5]

    assert all(reached(fit))
    assert not all(reached(plain))
    assert "corrected for" in " ".join(fit.summary().notes)
    assert "plain posterior" in " ".join(plain.summary().notes)
    # The rows themselves are predicted by the A at which the likelihood was read.
    assert fit.score(X) == pytest.approx(plain.score(X), abs=0.005)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(bica.load(tmp_path / "fit.nc").verdicts_, fit.verdicts_)


def test_gaussian_sources_are_spread_under_a_prior_of_ones_own():
    def prior(name, shape):
        return pm.Laplace(name, 0, 10, shape=shape)

    X = np.random.default_rng(0).normal(size=(1000, 2)) @ TWO
    fit = bica.BICA(prior=prior, noise="shared", **SHORT).fit(X)
    assert set(fit.verdicts_["verdict"]) == {"near-Gaussian"}
    # Aligned rotations that are all equally likely have a sine with an sd of 0.43.
    turns = fit.posterior_["A"].to_numpy() @ fit.spec_.pilot.unmixing.T
    assert turns.std(axis=(0, 1))[[0, 1], [1, 0]].min() > 0.3
