"""BICA as its users meet it."""

import pickle
import signal
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from faults import CASES
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from template_prior import template_prior

import bica
from bica.posterior.storage import stored_arrays
from bica.sampler.run import Runner

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUIET = dict(random_state=0, progressbar=False)
SHORT = dict(draws=60, tune=60, chains=2, **QUIET)


@pytest.fixture(scope="module")
def thesis():
    data = bica.simulate("thesis", random_state=0)
    table = pd.DataFrame(data.X, columns=["left", "right"])
    return data, table, bica.BICA(**QUIET).fit(table)


def test_default_fit_converges_near_the_truth(thesis):
    data, _, fit = thesis
    A = fit.idata_["posterior"]["A"]
    assert fit.converged_
    assert fit.identified_.all()
    assert A.dims == ("chain", "draw", "source", "channel")
    assert list(A["channel"]) == ["left", "right"]
    assert (abs(A.mean(("chain", "draw")) - data.mixing.T) < 4 * A.std(("chain", "draw"))).all()
    assert "only bound it from above" in " ".join(fit.summary().verdict)


def test_every_draw_has_standard_sources(thesis):
    posterior = thesis[2].idata_["posterior"]
    theta, knots, bandwidth = (posterior[name] for name in ("theta", "knots", "bandwidth"))
    np.testing.assert_allclose((theta * knots).sum("knot"), 0, atol=1e-12)
    np.testing.assert_allclose((theta * (knots**2 + bandwidth**2)).sum("knot"), 1)


def test_arviz_takes_the_result(thesis):
    _, table, fit = thesis
    assert len(az.summary(fit.idata_, var_names=["A", "sigma"])) == 6
    az.plot_trace(fit.idata_, var_names=["A", "sigma"])
    loo = az.loo(fit.with_log_likelihood(400))
    elpd, in_sample = (
        loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo,
        len(table) * fit.score(table),
    )
    assert in_sample - 40 < elpd < in_sample  # fewer than 40 effective parameters


def test_posterior_predictive_matches_the_data(thesis):
    data, _, fit = thesis
    thinned = fit.idata_.sel(draw=slice(None, None, fit.idata_["posterior"].sizes["draw"] // 25))
    predicted = pm.sample_posterior_predictive(
        thinned, fit.model_, random_seed=0, progressbar=False
    )

    def moments(X):
        return np.hstack([X.mean(axis=0), np.cov(X.T).ravel(), stats.skew(X)])

    tables = predicted["posterior_predictive"]["X"].to_numpy().reshape(-1, *data.X.shape)
    replicated = np.array([moments(X) for X in tables])
    assert (abs(replicated.mean(axis=0) - moments(data.X)) < replicated.std(axis=0)).all()
    assert replicated.std(axis=0).max() < 0.2  # draws from the prior would be far wider


def test_source_intervals_cover(thesis):
    data, table, fit = thesis
    lower, upper = fit.source_interval(table, 0.999)
    assert ((lower < data.sources) & (data.sources < upper)).to_numpy().mean() > 0.99
    left = fit.inverse_transform(fit.transform(table)) - data.X
    assert (left.var(axis=0) < fit.noise_variance_).all()


def test_a_saved_fit_opens_whole(thesis, tmp_path):
    _, table, fit = thesis
    fit.save(tmp_path / "fit.nc")
    for copy in (bica.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert copy.get_params() == fit.get_params()
        assert str(copy.summary()) == str(fit.summary())
        xr.testing.assert_identical(copy.idata_, fit.idata_)
        np.testing.assert_array_equal(copy.transform(table), fit.transform(table))
        assert list(copy.model_.named_vars) == list(fit.model_.named_vars)
        np.testing.assert_equal(stored_arrays(copy.model_.spec), stored_arrays(fit.model_.spec))
    assert "A" in az.from_netcdf(tmp_path / "fit.nc")["posterior"]


def test_draws_do_not_depend_on_threads():
    X = bica.simulate("oblique", rows=300, random_state=1).X
    fits = [bica.BICA(n_jobs=n, max_draws=450, **QUIET).fit(X) for n in (1, 4)]
    np.testing.assert_array_equal(*(fit.posterior_["A"] for fit in fits))


def test_a_spent_budget_is_reported():
    with pytest.warns(ConvergenceWarning, match="have not converged"):
        fit = bica.BICA(max_draws=30, **QUIET).fit(bica.simulate(random_state=1).X)
    assert not fit.converged_
    assert "NOT CONVERGED: the budget of 4 chains of 30 draws was spent" in fit.summary().verdict[1]


def test_struggling_chains_are_tuned_again(monkeypatch):
    warm_up, retune, retuned = Runner.warm_up, Runner.retune, []

    def with_too_long_a_step(runner, sweeps):
        warm_up(runner, sweeps)
        chain = runner.chains[0]
        chain.mass = chain.mass._replace(root=chain.mass.root / 8, inverse=chain.mass.inverse * 64)

    def noted(runner, which, sweeps):
        retuned.append(which)
        retune(runner, which, sweeps)

    monkeypatch.setattr(Runner, "warm_up", with_too_long_a_step)
    monkeypatch.setattr(Runner, "retune", noted)
    fit = bica.BICA(max_draws=200, **QUIET).fit(bica.simulate(random_state=1).X)
    assert fit.idata_["posterior"].attrs["tuning_steps"] > 300
    assert 0 in retuned[0] and len(retuned[0]) < 4
    assert fit.idata_["posterior"].sizes["draw"] == 200
    assert fit.idata_["sample_stats"]["acceptance_rate"].mean("draw").min() > 0.6


def fit_with_chains_apart(monkeypatch, entries):
    results = Runner.results

    def apart(runner):
        draws, statistics = results(runner)
        draws[0, :, entries] += 0.2  # about ten posterior sds of an entry of A
        return draws, statistics

    monkeypatch.setattr(Runner, "results", apart)
    return bica.BICA(chains=2, **QUIET).fit(bica.simulate(rows=500, random_state=1).X)


def test_a_source_whose_chains_stay_apart_loses_its_verdict(monkeypatch):
    fit = fit_with_chains_apart(monkeypatch, [0])
    assert list(fit.verdicts_["verdict"]) == ["slow to converge", "identified"]


def test_chains_that_stay_apart_stop_before_the_budget(monkeypatch):
    with pytest.warns(ConvergenceWarning):
        fit = fit_with_chains_apart(monkeypatch, [0, 2])
    assert fit.idata_["posterior"].attrs["stopped"] == "stalled"
    assert "since the budget would not suffice" in fit.summary().verdict[1]


def test_an_interrupt_keeps_the_draws_so_far(monkeypatch):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    extend = Runner.extend

    def interrupted(runner, total):
        runner.progress.advance = lambda *_: runner.count and signal.raise_signal(signal.SIGINT)
        extend(runner, total)

    monkeypatch.setattr(Runner, "extend", interrupted)
    fit = bica.BICA(draws=100_000, **QUIET).fit(bica.simulate(random_state=1).X)
    assert 0 < fit.idata_["posterior"].sizes["draw"] < 100_000
    assert "interrupted" in fit.summary().verdict[1]


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({}, lambda X: X * [np.inf, 1], "nfinit"),
        ({}, lambda X: X * np.nan, "NaN"),
        ({}, lambda X: X[:3], "rows|sample"),
        ({"n_components": 3}, None, "more than the rank"),
        ({"n_components": 0}, None, "n_components must be"),
        ({"prior": "flat"}, None, "prior must be"),
        ({"prior": lambda name, shape: pm.Normal(name, shape=3)}, None, "has shape"),
        ({"noise": "white"}, None, "noise must be"),
        ({"draws": 0}, None, "draws must be"),
        ({"thin": 500}, None, "too few"),
        ({"blocks": 500}, None, "fewer blocks"),
        ({"hyperparameters": {"concentration": -1}}, None, "must be positive"),
    ],
)
def test_bad_input_is_named(options, change, message):
    X = bica.simulate(rows=200, random_state=0).X
    with pytest.raises(ValueError, match=message):
        bica.BICA(**QUIET, **options).fit(change(X) if change else X)


def test_an_informative_prior_fixes_the_labels_and_moves_its_row(tmp_path):
    data = bica.simulate("thesis", rows=200, random_state=2)
    template = data.mixing.T[::-1] * [[1], [-1]]  # neither the pilot's order nor its signs
    template[1] += [0, -0.1]

    def prior(name, shape):
        return pm.Normal(name, template, [[0.5], [0.005]], shape=shape)

    fit = bica.BICA(prior=prior, draws=300, **QUIET).fit(data.X)
    free = bica.BICA(draws=300, **QUIET).fit(data.X)
    assert abs(free.mixing_[1, 0] + template[1, 1]) > 0.04
    np.testing.assert_allclose(fit.mixing_[:, 1], template[1], atol=0.015)
    np.testing.assert_allclose(fit.mixing_[:, 0], template[0], atol=0.2)
    fit.save(tmp_path / "fit.nc")
    loaded = bica.load(tmp_path / "fit.nc")
    xr.testing.assert_equal(loaded.mixing_draws(), fit.mixing_draws())
    with pytest.raises(AttributeError, match="holds no code"):
        _ = loaded.model_


def test_an_amari_penalty_pulls_towards_its_template():
    data = bica.simulate("oblique", rows=200, random_state=0)
    fits = [
        bica.BICA(prior=template_prior(data.mixing.T, x), draws=300, **QUIET) for x in (0.1, 100)
    ]
    weak, strong = (fit.fit(data.X).idata_["posterior"]["template_distance"] for fit in fits)
    assert strong.quantile(0.9) < weak.quantile(0.25)


def test_a_term_added_to_the_model_is_honoured():
    with bica.build_model(bica.simulate(rows=200, random_state=0).X, noise="shared") as model:
        pm.Normal("calibration", model["sigma"], 0.002, observed=0.1)
        sigma = bica.sample(draws=200, **QUIET)["posterior"]["sigma"]
    assert sigma.mean() == pytest.approx(0.1, abs=0.002)


def test_scikit_learn_accepts_it(few_refits):
    check_estimator(bica.BICA(draws=4, tune=0, chains=1, **QUIET))


def test_pipeline_and_cross_validation(few_refits):
    X = pd.DataFrame(bica.simulate("tall", rows=300, random_state=0).X).add_prefix("c")
    pipeline = make_pipeline(StandardScaler(), bica.BICA(3, **SHORT)).set_output(transform="pandas")
    assert list(pipeline.fit_transform(X)) == ["bica0", "bica1", "bica2"]
    right, too_few = (cross_val_score(bica.BICA(m, **SHORT), X, cv=2).mean() for m in (3, 1))
    assert right > too_few


def test_importing_loads_no_heavy_library():
    code = "import sys, bica; bica.MICA; assert not {'pymc', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_fit_that_identifies_nothing_does_not_spend_its_budget(monkeypatch):
    monkeypatch.setattr(Runner, "budget", lambda runner: 5000)
    X = CASES["level"](np.random.default_rng(0)).X[300:700]
    fit = bica.BICA(chains=1, **QUIET).fit(X)
    assert not fit.identified_.any() and fit.posterior_.sizes["draw"] < 1300
