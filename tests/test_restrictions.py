"""Zeros and signs on the mixing, and priors that bound it or derive it from other variables."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from monte_carlo import assert_same_means

import bica

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = dict(draws=200, chains=2, random_state=0, progressbar=False)
MIXING = np.array([[1, 0], [0.5, -0.8], [0, 1], [0.7, 0.6], [0.3, 0.9]])
TABLE = [["+", 0], [None, "-"], [0, None], [None, None], ["+", "+"]]


def mixed(laws=("laplace", "uniform"), mixing=MIXING, noise=0.3):
    return bica.simulate(laws, mixing=mixing, rows=400, noise=noise, random_state=0).X


def assert_near(fit, truth):
    draws = fit.mixing_draws()
    assert (np.abs(fit.mixing_ - truth) <= 4.5 * draws.std(("chain", "draw")).to_numpy().T).all()


@pytest.mark.parametrize("noise", ["channel", "none"])
def test_restrictions_hold_in_every_draw_fix_the_labels_and_are_saved(noise, tmp_path):
    X = pd.DataFrame(mixed(noise=0.1), columns=[*"abcde"])
    table = pd.DataFrame(TABLE, index=[*"abcde"])[::-1]
    fit = bica.BICA(restrictions=table, lags=0, noise=noise, **SHORT).fit(X)
    A = fit.posterior_["A"].to_numpy()
    assert not A[..., [1, 0], [0, 2]].any()
    assert (A[..., 0, 0] > 0).all() and (A[..., 1, 1] < 0).all() and (A[..., 4] > 0).all()
    assert_near(fit, MIXING)
    assert fit.identified_.all() and np.isfinite(fit.convergence_.worst_rhat)
    fit.save(tmp_path / "fit.nc")
    loaded = bica.load(tmp_path / "fit.nc")
    assert str(loaded.summary()) == str(fit.summary())
    assert "2 are held at zero and 4 have a sign" in " ".join(loaded.summary().verdict)
    assert loaded.restrictions[1] == ["None", "-"] and "A_negative" in loaded.model_.named_vars


def test_zeros_identify_gaussian_sources():
    lower = np.array([[1, 0, 0], [0.8, 0.6, 0], [-0.5, 0.4, 0.7]])
    X = np.random.default_rng(0).standard_normal((400, 3)) @ lower.T
    table = [["+", 0, 0], [None, "+", 0], [None, None, "+"]]
    fit = bica.BICA(restrictions=table, lags=0, noise="none", **SHORT).fit(X)
    assert fit.identified_.all()
    assert_near(fit, np.linalg.cholesky(np.cov(X.T)))
    table[0][1] = None
    fewer = bica.BICA(restrictions=table, lags=0, noise="none", **SHORT).fit(X)
    assert fewer.identified_.tolist() == [False, False, True]


def test_a_restriction_that_the_data_reject_is_named():
    table = [["+", 0], [None, "-"], [0, None], [0, None], ["+", "+"]]
    with pytest.warns(
        UserWarning, match=r"reject the restrictions on source 0 in 'x3' \([^)]*\)\.$"
    ):
        fit = bica.BICA(restrictions=table, lags=0, **SHORT).fit(mixed())
    assert fit.verdicts_["verdict"][0] == "misrestricted"
    assert any("reject the restrictions" in line for line in fit.summary().verdict)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(restrictions=5 * [[None, 0]]), "source 1 is zero in every"),
        (dict(restrictions=[[None, None], *4 * [[0, 0]]]), "room for 1 separate"),
        (dict(restrictions=2 * [5 * [None]]), r"shape \(2, 5\)"),
        (dict(restrictions=5 * [[1, "+"]]), "not '1'"),
        (dict(restrictions=TABLE, n_components=3), "for 2 sources"),
        (dict(restrictions=pd.DataFrame(TABLE, index=[*"abcde"])), "no row for 'x0'"),
        (dict(restrictions="+", prior="lu"), "go with prior='normal'"),
    ],
)
def test_restrictions_that_cannot_be_met_say_why(options, message):
    with pytest.raises(ValueError, match=message):
        bica.build_model(mixed(), lags=0, **options)


def test_a_channel_that_is_not_fitted_takes_only_restrictions_that_follow_from_the_others():
    X = mixed(mixing=np.abs(MIXING[:2]))
    bica.build_model(np.c_[X, X.sum(axis=1)], restrictions="+", lags=0)
    with pytest.raises(ValueError, match="'x2' cannot be imposed"):
        bica.build_model(np.c_[X, X[:, 0] - X[:, 1]], restrictions="+", lags=0)


def test_a_half_normal_prior_converges_at_its_bounds():
    def prior(name, shape):
        return pm.HalfNormal(name, 1, shape=shape)

    fit = bica.BICA(2, prior=prior, lags=0, noise="shared", random_state=0, progressbar=False)
    fit.fit(mixed(mixing=np.abs(MIXING)))
    assert fit.converged_ and fit.posterior_["A"].min() > 0
    assert fit.idata_["sample_stats"]["diverging"].mean() < 0.005


@pytest.mark.parametrize("noise", ["shared", "none"])
def test_a_derived_prior_gives_the_posterior_of_the_same_law_stated_directly(noise):
    def stated(name, shape):
        return pm.Normal(name, MIXING.T, 0.05, shape=shape)

    def derived(name, shape):
        return pm.Deterministic(name, MIXING.T + 0.05 * pm.Normal("z", shape=shape))

    options = SHORT | dict(draws=600, lags=0, noise=noise)
    fits = [bica.BICA(2, prior=x, **options).fit(mixed()).posterior_ for x in (stated, derived)]
    np.testing.assert_allclose(fits[1]["A"], MIXING.T + 0.05 * fits[1]["z"].to_numpy())
    errors = [x["A"].to_numpy() - MIXING.T for x in fits]
    assert_same_means(*({"error": error, "square": error**2} for error in errors))


def test_the_correction_for_misfit_keeps_to_the_restrictions():
    S = bica.simulate("serial-laplace", rows=1500, random_state=0).sources[:, :2]
    options = SHORT | dict(restrictions=[["+", 0], ["+", "+"]], lags=0, noise="shared")
    X = S @ [[1, 0.02], [0, 1]]
    wide, plain = (bica.BICA(correction=x, **options).fit(X).posterior_["A"] for x in (True, False))
    assert not wide[..., 1, 0].any() and wide[..., 0, 1].min() > 0
    assert wide[..., 0, 1].std() > 1.3 * plain[..., 0, 1].std()


def test_signs_that_only_name_the_sources_fall_on_their_clear_loadings():
    mixing = np.array([[1, 0.03], [0.03, 1]])
    for order in ([0, 1], [1, 0]):
        X = mixed(mixing=mixing[order], noise=0.05)
        pilot = bica.build_model(X, restrictions=[["+", None], [None, "+"]], lags=0).spec.pilot
        assert (pilot.mixing.diagonal() > 0.8).all()


def test_gaussian_sources_are_spread_over_the_rotations_that_meet_their_signs():
    """With channels at a correlation of 0.5, a positive mixing can turn through 30 degrees."""
    normal = np.random.default_rng(0).standard_normal((2000, 2))
    X = normal @ np.linalg.cholesky([[1, 0.5], [0.5, 1]]).T
    fit = bica.BICA(restrictions="+", lags=0, noise="none", **SHORT).fit(X)
    A = fit.posterior_["A"].to_numpy()
    angles = np.degrees(np.arctan2(A[..., 1, :], A[..., 0, :])).min(axis=-1)
    assert not fit.identified_.any() and A.min() >= 0 and fit.mixing_.min() > 0
    np.testing.assert_array_equal(fit.posterior_["A_positive"], A.reshape(2, 200, 4))
    assert angles.std() == pytest.approx(30 / 12**0.5, rel=0.2)
