"""PyMC's and ArviZ's own tools, on bica's models and results."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import bica

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SHORT = dict(draws=50, tune=40, chains=2, random_state=0, progressbar=False)
PLAIN = dict(progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"})
X = bica.simulate("oblique", rows=200, random_state=0).X


def model_of(noise="shared", **options):
    return bica.build_model(X, lags=0, noise=noise, random_state=0, **options)


def test_do_fixes_a_variable_and_keeps_the_starts_of_the_original():
    model = model_of()
    changed = pm.do(model, {"A": np.zeros((2, 2)), "mean": np.array([7.0, -7]), "sigma": 1e-3})
    drawn = pm.draw(changed["X"], mode="FAST_COMPILE")
    np.testing.assert_allclose(drawn, np.tile([7, -7], (200, 1)), atol=0.01)
    assert model.rvs_to_initial_values[model["A"]] is not None
    with pytest.raises(ValueError, match="PyMC's own samplers"):
        bica.sample(changed)


def test_a_copy_has_its_own_variables_and_the_same_posterior():
    with model_of() as model:
        pm.Normal("calibration", model["sigma"], pm.Data("error", 0.01), observed=0.3)
    copy = model.copy()
    first, second = (bica.sample(x, **SHORT)["posterior"]["sigma"] for x in (model, copy))
    np.testing.assert_array_equal(first, second)
    pm.set_data({"error": 1.0}, model=copy)
    assert model["error"].get_value() == 0.01


@pytest.mark.filterwarnings("ignore:The effect of Potentials")
@pytest.mark.parametrize("noise", ["shared", "none"])
def test_an_added_term_flips_and_reorders_the_sources(noise):
    with model_of(noise) as model:
        goal = model.spec.pilot.mixing[::-1] * [[-1], [1]]
        pm.Deterministic("twice", 2 * model["A"])
        pm.Potential("near", -pt.sum((model["A"] - pm.Data("goal", goal)) ** 2))
        idata = bica.sample(**SHORT)
        drawn = pm.sample_posterior_predictive(idata, random_seed=0, **PLAIN)
    posterior = idata["posterior"]
    np.testing.assert_allclose(posterior["A"].mean(("chain", "draw")), goal, atol=0.2)
    np.testing.assert_allclose(posterior["twice"], 2 * posterior["A"].to_numpy())
    replicated = drawn["posterior_predictive"]["X"].to_numpy().reshape(-1, 2)
    assert (stats.skew(replicated) * stats.skew(X)).sum() > 0.5 * (stats.skew(X) ** 2).sum()


def test_an_added_term_orders_sources_that_the_restrictions_leave_unordered():
    with model_of(restrictions="+") as model:
        first = int(model.spec.pilot.mixing[:, 0].argmin())
        pm.Normal("reading", model["A"][first, 0], 0.1, observed=1.0)
        A = bica.sample(**SHORT)["posterior"]["A"]
    assert (A[..., first, 0] > A[..., first, 1]).all()


def test_log_densities_and_cross_validation():
    fit = bica.BICA(lags=0, noise="shared", **SHORT).fit(X)
    idata = fit.idata_.copy()
    idata["posterior"]["S"] = fit.source_draws(X)
    with fit.model_:
        pm.compute_log_likelihood(idata, var_names=["X"], **PLAIN)
        pm.stats.compute_log_prior(idata, **PLAIN)
    A, mean, sigma, S = (
        idata["posterior"][x].to_numpy()[1, 7] for x in ("A", "mean", "sigma", "S")
    )
    expected = stats.norm.logpdf(X, mean + S @ A, sigma)
    np.testing.assert_allclose(idata["log_likelihood"]["X"][1, 7], expected)
    assert np.isfinite(idata["log_prior"]["A"]).all()

    sampled = bica.sample(fit.model_, log_likelihood=True, **SHORT)
    ours, other = az.loo(sampled), az.loo(fit.with_log_likelihood())
    assert ours.n_data_points == 200 and abs(ours.elpd - other.elpd) < ours.se


def test_single_precision_in_pytensor_changes_little():
    def prior(name, shape):
        return pm.Laplace(name, 0, pm.HalfNormal("spread", 1), shape=shape)

    with pytensor.config.change_flags(floatX="float32"):
        for options in (dict(prior=prior), dict(noise="none", restrictions="+")):
            A = bica.sample(model_of(**options), **SHORT)["posterior"]["A"].mean(("chain", "draw"))
            assert bica.amari_error(A.T, [[1, 0.5], [0.6, 1]]) < 0.2
