"""What a fit with lags, or without noise, says about rows of data."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from memory_fits import BRIEF, CASES, EPOCH, FILTERS, fitted, quietly_fitted, record
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.utils.estimator_checks import check_estimator

import bica
from bica.posterior.storage import stored_arrays
from bica.studies.metrics import matched

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning:bica"),
]
every_case = pytest.mark.parametrize("case", CASES)
EXACT = [case for case in CASES if case.startswith("exact")]
WITH_LAGS = [case for case in CASES if CASES[case][1]["lags"]]
IN_EPOCHS = [case for case in CASES if CASES[case][0].get("epochs")]


def new_record(case, **changes):
    return record(**CASES[case][0] | {"seed": 1} | changes)


@pytest.mark.parametrize("case", WITH_LAGS)
def test_the_mixing_and_the_filters_are_found(case):
    data, fit = fitted(case)
    assert (fit.lags_, fit.noise_) == (CASES[case][1]["lags"], CASES[case][1]["noise"])
    order, signs = matched(fit.mixing_, data.mixing)
    A = fit.mixing_draws().to_numpy()[:, :, order] * signs[:, None]
    assert (np.abs(fit.mixing_[:, order] * signs - data.mixing) < 4.5 * A.std(axis=(0, 1)).T).all()
    if fit.noise_ != "none" or "noise" not in CASES[case][0]:  # ignored noise shrinks a filter
        sd = fit.idata_["posterior"]["filter"].std(("chain", "draw")).to_numpy()[order]
        assert (np.abs(fit.filters_[order] - FILTERS[: len(sd), : fit.lags_]) < 4.5 * sd).all()


@every_case
def test_transform_treats_each_row_alone(case):
    data, fit = fitted(case)
    rows = np.random.default_rng(0).permutation(len(data.X))[:50]
    whole = [fit.transform(data.X), *fit.source_interval(data.X)]
    some = [fit.transform(data.X.iloc[rows]), *fit.source_interval(data.X.iloc[rows])]
    assert_allclose(some, np.array(whole)[:, rows], atol=1e-10)
    assert np.isfinite(whole).all()


@pytest.mark.parametrize("case", EXACT)
def test_without_noise_transform_is_linear_and_standardises_the_record(case):
    data, fit = fitted(case)
    sources = fit.transform(data.complete)
    assert_allclose(sources, (data.complete - fit.mean_) @ fit.components_.T, atol=1e-10)
    assert_allclose(fit.components_ @ fit.mixing_, np.eye(fit.n_components_), atol=1e-10)
    # The fit did not see the rows with gaps whole, and a row's square has sd 2 at most.
    unseen = data.X.isna().any(axis=1).sum()
    assert_allclose(sources.std(axis=0), 1, atol=1e-9 + 4 * unseen**0.5 / len(sources))
    left = data.complete - fit.inverse_transform(sources)
    assert_allclose(left.var(axis=0), fit.noise_variance_, rtol=0.15, atol=1e-12)


@pytest.mark.parametrize("case", ["exact", "exact, gaps, LU", "noisy", "noisy, gaps, blocks, LU"])
def test_source_intervals_cover(case):
    """The parameters' error is common to all rows, so only wide intervals must nearly all cover."""
    data, fit = fitted(case)
    order, signs = matched(fit.mixing_, data.mixing)
    lower, upper = (ends.to_numpy()[:, order] for ends in fit.source_interval(data.X, 0.999))
    truth = data.sources * signs
    assert ((lower < truth) & (truth < upper)).mean() > 0.99
    assert np.median(upper - lower) < 2  # the prior's is 6.6


@every_case
def test_imputations_cover_and_use_the_neighbouring_rows(case):
    fit, data = fitted(case)[1], new_record(case, missing=0.1, rows=2000)
    gaps, filled = data.X.isna().to_numpy(), fit.impute(data.X)
    pd.testing.assert_frame_equal(filled.mask(gaps), data.X)
    lower, upper = (ends.to_numpy() for ends in fit.impute_interval(data.X))
    covered = ((lower < data.complete) & (data.complete < upper))[gaps]
    # The second term is for a width that was learned from the 800 fitted rows.
    error = np.sqrt(0.09 / gaps.any(axis=1).sum() + 0.09 / 800)
    assert abs(covered.mean() - 0.9) < 4 * error

    apart = data.X.set_axis(pd.RangeIndex(len(gaps), name="epoch"))
    errors = [(x.to_numpy() - data.complete)[gaps].std() for x in (filled, fit.impute(apart))]
    assert errors[0] < errors[1] if fit.lags_ else errors[0] == pytest.approx(errors[1])


def test_a_band_is_the_scatter_of_each_draws_sources_in_any_units():
    X = record(m=2, n=4, noise=0.1).complete * [1e-13, 1e-13, 1, 1e6]
    fit = quietly_fitted(X, 2, lags=1, noise="none", **BRIEF)
    A, mean = (fit.posterior_[name].to_numpy() for name in ("A", "mean"))
    within = fit.components_.T  # every draw's unmixing lies in its span
    drawn = (X - mean[:, :, None]) @ within @ np.linalg.inv(A @ within)
    lower, upper = fit.source_interval(X, 2 * special.ndtr(1) - 1)
    scatter = np.sqrt(((drawn - fit.transform(X)) ** 2).mean(axis=(0, 1)))
    assert_allclose((upper - lower) / 2, scatter, rtol=1e-6)


def direct_log_likelihood(posterior, X, centre):
    """(chain, draw, row) of a square mixture without noise, for the rows after the first lags."""
    W, filters = np.linalg.inv(posterior["A"].to_numpy()), posterior["filter"].to_numpy()
    S, lags = (X - centre) @ W, filters.shape[-1]
    past = [S[:, :, lags - 1 - k : -1 - k] * filters[:, :, None, :, k] for k in range(lags)]
    z = S[:, :, lags:] - sum(past)
    theta, knots, bandwidth = (
        posterior[name].to_numpy()[:, :, None] for name in ("theta", "knots", "bandwidth")
    )
    terms = special.logsumexp(stats.norm.logpdf(z[..., None], knots, bandwidth), -1, b=theta)
    return terms.sum(axis=-1) + np.linalg.slogdet(W).logabsdet[:, :, None]


def test_log_likelihood_and_score_follow_the_formula():
    data, fit = fitted("exact")
    idata, centre = fit.with_log_likelihood(120), data.complete.mean(axis=0)
    expected = direct_log_likelihood(idata["posterior"], data.complete, centre)
    assert_allclose(idata["log_likelihood"]["X"][:, :, 2:], expected, atol=1e-8)
    # The score averages 16 of the 120 draws: allow that subsample's standard error.
    density = np.exp(expected)
    z = (np.exp(fit.score_samples(data.X)[2:]) - density.mean(axis=(0, 1))) / density.std((0, 1))
    assert np.sqrt((z**2).mean()) < 2 * np.sqrt(1 / 16)


@pytest.mark.parametrize("case", ["exact, one source", "noisy, one source"])
def test_the_density_of_a_row_integrates_to_that_of_the_row_with_a_gap(case):
    """With a gap the density is a normal stand-in, so the two agree only roughly."""
    data, fit = fitted(case)
    n, grid = data.complete.shape[1], np.linspace(-3, 3, 121)
    values = np.tile(data.complete[:8], (len(grid) + 1, 1, 1))
    values[:, -1, 0] += np.r_[grid, np.nan]
    index = pd.Index(np.arange(len(values)).repeat(8), name="epoch")
    scores = fit.score_samples(pd.DataFrame(values.reshape(-1, n), index, data.X.columns))[7::8]
    assert np.log(np.trapezoid(np.exp(scores[:-1]), grid)) == pytest.approx(scores[-1], abs=0.7)


@pytest.mark.parametrize("case", WITH_LAGS)
def test_a_score_depends_on_earlier_rows_only_even_among_gaps(case):
    fit, X = fitted(case)[1], new_record(case, missing=0.3, epochs=False, rows=300).X
    scores = fit.score_samples(X)
    assert_allclose(fit.score_samples(X[:150]), scores[:150], atol=1e-8)
    assert (scores[X.isna().all(axis=1)] == 0).all()
    gains = scores - fit.score_samples(X.set_axis(pd.RangeIndex(300, name="epoch")))
    assert gains.mean() > 3 * stats.sem(gains)


@pytest.mark.parametrize("case", IN_EPOCHS)
def test_epochs_do_not_predict_each_other(case):
    fit, X = fitted(case)[1], new_record(case, rows=3 * EPOCH).X
    X.iloc[[EPOCH, 2 * EPOCH - 1], 0] = np.nan
    middle = slice(EPOCH, 2 * EPOCH)
    for method in (fit.score_samples, fit.impute):
        alone = np.asarray(method(X[middle]))
        assert_allclose(method(X)[middle], alone, atol=1e-8)
        assert np.abs(np.asarray(method(X.reset_index(drop=True))[middle]) - alone).max() > 0.01


@pytest.mark.parametrize("noise", ["none", "shared"])
def test_rows_that_were_set_aside_predict_nothing_and_empty_ones_are_bridged(noise):
    data = record(m=1, n=2, noise=0.1, rows=400)
    X, empty = data.complete.copy(), np.arange(20, 400, 20)
    X[50, 0], X[empty] = 1e6, np.nan
    fit = quietly_fitted(X, 1, lags=1, noise=noise, blocks=2, **BRIEF)
    assert 50 not in fit.kept_rows_
    assert fit.score_samples(X)[51:].min() > -20
    errors = (fit.impute(X) - data.complete)[empty, 0]
    assert np.sqrt((errors**2).mean()) < 0.6  # a third from the neighbours, and 1 without them


@pytest.mark.parametrize(
    "case", ["exact, tall, gaps, blocks, own prior", "noisy, gaps, blocks, LU"]
)
def test_labels_choose_the_blocks_densities(case):
    data, fit = fitted(case)
    own, half = fit.score_samples(data.X), len(data.X) // 2
    first, second = (fit.score_samples(data.X[half:], blocks=half * [x]) for x in fit.block_names_)
    assert_allclose(second, own[half:])
    assert np.abs(first - second).max() > 0.01
    with pytest.raises(ValueError, match="no block 'z'"):
        fit.score(data.X[:1], blocks=["z"])


@every_case
def test_remove_subtracts_the_source_and_keeps_the_gaps(case):
    data, fit = fitted(case)
    cleaned, lower, upper = fit.remove(data.X, [0])
    expected = data.X - np.outer(fit.transform(data.X)[:, 0], fit.mixing_[:, 0])
    pd.testing.assert_frame_equal(cleaned, expected)
    assert_array_equal((lower < cleaned) & (cleaned < upper), data.X.notna())
    assert_allclose(fit.remove(data.X, []), 3 * [data.X])
    with pytest.raises(ValueError, match="exclude must list"):
        fit.remove(data.X, [3])


@every_case
def test_arviz_cross_validates_it(case):
    data, fit = fitted(case)
    idata = fit.with_log_likelihood(60)
    assert (idata["log_likelihood"]["X"].std(("chain", "draw")) > 1e-8).all()
    loo = az.loo(idata)
    in_sample = len(data.X) * fit.score(data.X)
    assert in_sample - 100 < (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) < in_sample


@every_case
def test_the_summary_says_what_was_fitted(case):
    fit, options = fitted(case)[1], CASES[case][1]
    summary = fit.summary()
    verdict = " ".join(summary.verdict)
    assert (f"memory of {fit.lags_} row" if fit.lags_ else "rows as independent") in verdict
    assert ("no noise term" in verdict) == summary.noise.empty == (options["noise"] == "none")
    assert ("cells are missing" in str(summary)) == ("gaps" in case)


@pytest.mark.parametrize("case", WITH_LAGS)
def test_the_checks_pass_a_true_model_and_are_of_the_innovations(case):
    checks = fitted(case)[1].predictive_checks()
    assert not checks.density_misfit.any() and not checks.dependent.any()
    for z in checks.observed.T:  # the sources' own correlations are 0.9, 0.31 and -0.4
        assert abs(np.corrcoef(z[1:], z[:-1])[0, 1]) < 0.25


def test_the_checks_and_scores_ignore_how_a_draw_splits_scale_between_mixing_and_source():
    data, fit = fitted("exact")
    other = pickle.loads(pickle.dumps(fit))
    posterior = other.posterior_
    for name, factor in [("A", 0.5), ("knots", 2), ("bandwidth", 2)]:
        posterior[name].to_numpy()[:] *= factor
    assert_allclose(other.predictive_checks().replicated, fit.predictive_checks().replicated)
    assert_allclose(other.score_samples(data.X)[2:], fit.score_samples(data.X)[2:])


def test_a_far_kernel_that_holds_no_row_leaves_the_imputations_alone():
    data, fit = fitted("exact, gaps, LU")
    copies = [pickle.loads(pickle.dumps(fit)) for _ in range(2)]
    for copy, place in zip(copies, (10, 100), strict=True):
        posterior = copy.posterior_
        posterior["theta"][..., -1], posterior["knots"][..., -1] = 0.5 / len(data.X), place
    assert_allclose(*(copy.impute_interval(data.X) for copy in copies))
    assert not np.allclose(copies[0].score(data.X), fit.score(data.X), rtol=1e-9)


def test_gaps_do_not_make_the_checks_doubt_a_true_model():
    X = record(m=2, n=2, rows=3000).X
    X.iloc[1000:, 1] = np.nan
    checks = quietly_fitted(X, lags=2, noise="none", **BRIEF).predictive_checks()
    assert len(checks.observed) == 1000 - 2
    assert not checks.density_misfit.any()


def test_the_checks_see_innovations_whose_sizes_move_together():
    X = record().complete - 10 - np.arange(3)
    X *= np.exp(np.random.default_rng(0).standard_normal(16)).repeat(50)[:, None]
    fit = quietly_fitted(X, lags=2, noise="none", **BRIEF)
    assert fit.predictive_checks().dependent.sum() == 6


@every_case
def test_a_saved_fit_opens_whole(case, tmp_path):
    data, fit = fitted(case)
    fit.save(tmp_path / "fit.nc")
    loaded, X = bica.load(tmp_path / "fit.nc"), data.X[:60].mask(data.X[:60] > 12)
    if callable(fit.prior):
        loaded.set_params(prior=fit.prior)
    for copy in (loaded, pickle.loads(pickle.dumps(fit))):
        assert copy.get_params() == fit.get_params()
        assert (copy.lags_, copy.noise_) == (fit.lags_, fit.noise_)
        xr.testing.assert_identical(copy.idata_, fit.idata_)
    assert str(loaded.summary()) == str(fit.summary())
    for method in ("transform", "impute_interval", "score_samples"):
        assert_allclose(getattr(loaded, method)(X), getattr(fit, method)(X))
    assert list(loaded.model_.named_vars) == list(fit.model_.named_vars)
    np.testing.assert_equal(stored_arrays(loaded.model_.spec), stored_arrays(fit.model_.spec))


@pytest.mark.parametrize("case", ["exact", "exact, tall, gaps, blocks, own prior", "noisy"])
def test_posterior_predictive_records_have_the_datas_memory(case):
    data, fit = fitted(case)
    thinned = fit.idata_.sel(draw=slice(None, None, 4))
    predicted = pm.sample_posterior_predictive(
        thinned, fit.model_, var_names=["X"], random_seed=0, progressbar=False
    )
    seen = data.X.notna().to_numpy()

    def quartiles(cells):
        X = np.full(seen.shape, np.nan)
        X[seen] = cells
        # Quartiles, since a kernel beyond the data gives a rare far value.
        return np.nanquantile(np.hstack([X[1:], np.diff(X, axis=0)]), [0.25, 0.75], axis=0).ravel()

    tables = predicted["posterior_predictive"]["X"].to_numpy().reshape(-1, seen.sum())
    replicated = np.array([*map(quartiles, tables)])
    error = np.abs(replicated.mean(axis=0) - quartiles(data.complete[seen]))
    assert (error < 4 * replicated.std(axis=0)).all()
    assert replicated.std(axis=0).max() < 0.5  # the prior's sd for the mean alone is over 1


def test_the_defaults_choose_and_the_summary_says_why():
    fit = quietly_fitted(record(rows=3000).X, **BRIEF)
    assert (fit.lags_, fit.noise_) == (2, "none")
    assert "memory of 2 rows. Noise was left out because" in fit.summary().verdict[-1]


@pytest.mark.parametrize("noise", ["none", "shared"])
def test_one_channel(noise):
    X = record(m=1, n=1, noise=0.1, missing=0.05).X
    fit = quietly_fitted(X, lags=1, noise=noise, **BRIEF)
    assert fit.filters_.item() == pytest.approx(0.9, abs=4 * np.sqrt((1 - 0.9**2) / len(X)))
    assert np.isfinite([fit.score(X), *fit.impute(X)["a"], *fit.transform(X)[:, 0]]).all()
    assert "1 source in 1 channel" in str(fit.summary())


def test_a_row_without_a_past_has_the_records_spread_whatever_the_filters():
    t, rng = np.arange(400), np.random.default_rng(0)
    X = rng.normal(np.column_stack([np.sin(0.3 * t), np.sign(np.sin(0.07 * t))]), 0.05)
    fit = quietly_fitted(X, lags=2, noise="shared", **BRIEF)
    lower, upper = fit.impute_interval([[np.nan, np.nan]], stats.norm.cdf(1) - stats.norm.cdf(-1))
    assert_allclose((upper - lower)[0] / 2, X.std(axis=0), rtol=0.2)


@pytest.mark.parametrize("noise", ["none", "channel"])
def test_units_change_only_the_units(noise):
    X, units = record(n=5, noise=0.2, missing=0.05).X, np.array([1e-13, 1e-13, 1e-5, 1, 1e6])
    plain, scaled = (quietly_fitted(x, 3, lags=2, noise=noise, **BRIEF) for x in (X, X * units))
    lower, upper = plain.impute_interval(X)
    assert (
        (scaled.impute(X * units) / units - plain.impute(X)).abs() <= 0.3 * (upper - lower) + 1e-9
    ).all(axis=None)
    jacobian = (X.notna() @ np.log(units)).mean()
    assert scaled.score(X * units) + jacobian == pytest.approx(plain.score(X), abs=0.05)


@pytest.mark.parametrize("case", ["exact", "noisy"])
def test_a_single_row_and_an_empty_one_can_be_asked_about(case):
    data, fit = fitted(case)
    row, empty = data.complete[:1], np.full((1, fit.n_features_in_), np.nan)
    assert fit.score(row) == pytest.approx(fit.score_samples(data.X)[0])
    assert fit.score(empty) == 0
    lower, upper = fit.impute_interval(empty, stats.norm.cdf(1) - stats.norm.cdf(-1))
    # 32 imputations under each of 8 draws give an sd to 4.4%, and the mean is uncertain too.
    assert_allclose((upper - lower)[0] / 2, data.complete.std(axis=0), rtol=0.2)
    with pytest.raises(ValueError, match="prob must lie"):
        fit.source_interval(row, 90)


@pytest.mark.parametrize("estimator", [bica.MICA, bica.BICA])
@pytest.mark.parametrize("lags", [-1, 1.5, 2.0, True, None, "2", "Auto", [1, 2], np.arange(2), 101])
def test_bad_lags_are_named(estimator, lags):
    with pytest.raises(ValueError, match="lags must be 'auto' or a whole number"):
        estimator(lags=lags).fit(record(rows=200).X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(lags=60), "leaves only 80 of the 200 rows"),
        (dict(lags=2, thin=2), "needs consecutive rows"),
        (dict(noise="none", hyperparameters={"standardize": False}), "has noise and no lags"),
        (dict(noise=None), "noise must be"),
    ],
)
def test_options_that_conflict_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        bica.BICA(**options, **BRIEF).fit(record(rows=200, epochs=True).X)


def test_scikit_learn_accepts_it_with_lags_and_no_noise(few_refits):
    """Only `score_samples` fails these two checks. `transform` has a test of its own above."""
    ordered = ["check_methods_sample_order_invariance", "check_methods_subset_invariance"]
    check_estimator(
        bica.BICA(lags=1, noise="none", **BRIEF | dict(draws=4, tune=0)),
        expected_failed_checks=dict.fromkeys(ordered, "a row is scored given the rows before it"),
    )


@pytest.mark.filterwarnings("ignore::bica.mica.GaussianSourcesWarning")
def test_scikit_learn_accepts_mica_with_lags():
    check_estimator(bica.MICA(lags=1, restarts=0))


@pytest.mark.parametrize("lags", [2, "auto"])
def test_mica_finds_the_filters_within_epochs(lags):
    data = record(epochs=True, rows=3000)
    fit = bica.MICA(lags=lags, random_state=0).fit(data.X)
    assert fit.lags_ == 2
    order = matched(fit.mixing_, data.mixing)[0]
    assert_allclose(fit.filters_[order], FILTERS, atol=4 / np.sqrt(3000))
    assert_allclose(fit.transform(data.X).std(axis=0), 1, rtol=1e-5)


def test_only_lags_let_mica_separate_gaussian_sources(recwarn):
    data = bica.simulate("autoregressive", random_state=0)
    fit = bica.MICA(lags="auto", random_state=0).fit(data.X)
    assert bica.amari_error(fit.mixing_, data.mixing) < 0.1
    assert not recwarn
    shuffled = np.random.default_rng(0).permutation(data.X)
    with pytest.warns(bica.mica.GaussianSourcesWarning):
        assert bica.MICA(lags="auto", random_state=0).fit(shuffled).lags_ == 0
    assert bica.MICA(restarts=0).fit(record().X).filters_.shape == (3, 0)
