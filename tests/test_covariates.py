"""Regressors in the mean."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory_cases import record

import bica
from bica.covariates import Regression

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ROWS = 400
Z = pd.DataFrame({"year": np.linspace(1990, 2020, ROWS), "season": np.sin(np.arange(ROWS) / 3)})
COEFFICIENTS = np.array([[0.5, -1, 0, 2], [3, 0, -2, 1]])
NOISE = 0.3 * np.array([1, 3, 0.7, 2])  # that of `record`
MODELS = {
    "noisy": dict(lags=0, noise="channel"),
    "exact": dict(lags=1, noise="none"),
    "memory and noise": dict(lags=1, noise="channel"),
}


@pytest.fixture(scope="module", params=MODELS)
def fitted(request):
    left = record(ROWS, 4)
    if request.param == "noisy":
        left = np.random.default_rng(0).permutation(left)
    X = left + Z.to_numpy() @ COEFFICIENTS
    X[[5, 200], [1, 3]] = np.nan
    fit = bica.BICA(2, **MODELS[request.param], draws=100, random_state=0, progressbar=False)
    return fit.fit(X, covariates=Z), X, left


def test_the_coefficients_and_the_intercept_are_found(fitted):
    fit, _, left = fitted
    for name, truth in [("coefficients", COEFFICIENTS), ("mean", left.mean(axis=0))]:
        draws = fit.posterior_[name]
        assert (
            abs(draws.mean(("chain", "draw")) - truth) < 4.5 * draws.std(("chain", "draw"))
        ).all()
    assert fit.posterior_["coefficients"].coords["covariate"].values.tolist() == [*Z]
    np.testing.assert_allclose(
        fit.coefficients_.T, fit.posterior_["coefficients"].mean(("chain", "draw"))
    )


def test_methods_take_the_covariates_out_of_new_rows(fitted):
    fit, X, left = fitted
    new = dict(X=X[100:], covariates=Z[100:][["season", "year"]])
    sources = fit.transform(**new)
    np.testing.assert_allclose(sources, fit.transform(X)[100:], atol=1e-6)
    residuals = fit.inverse_transform(sources, covariates=Z[100:]) - X[100:]
    assert np.nanstd(residuals / NOISE) < 2  # without the covariates it would be over 10
    truth = left[200, 3] + Z.to_numpy()[200] @ COEFFICIENTS[:, 3]
    lower, upper = fit.impute_interval(**new, prob=0.9999)
    assert lower[100, 3] < truth < upper[100, 3] < lower[100, 3] + 6 * left[:, 3].std()
    assert fit.score(**new) > fit.score(X[100:], covariates=Z[:-100]) + 1
    cleaned = fit.remove(exclude=[0, 1], **new)[0] - Z[100:].to_numpy() @ fit.coefficients_.T
    assert np.nanstd((cleaned - fit.mean_) / NOISE) < 2
    with pytest.raises(ValueError, match="new rows need theirs"):
        fit.transform(X[100:])


def test_bands_and_draws_allow_for_the_coefficients_uncertainty(fitted):
    """Far from the fitted years, the trend's error outweighs everything else."""
    fit, X, _ = fitted
    far = Z[:40] + np.array([3000, 0])
    rows = X[:40] + 3000 * fit.coefficients_[:, 0]
    A, C = (np.concatenate(fit.posterior_[x].to_numpy()) for x in ("A", "coefficients"))
    expected = (3000 * (C[:, 0] - C[:, 0].mean(axis=0)) @ np.linalg.pinv(A.mean(axis=0))).std(
        axis=0
    )
    lower, upper = fit.source_interval(rows, covariates=far)
    drawn = fit.source_draws(rows, covariates=far).std(("chain", "draw"))
    assert (expected > 1.5).all()
    assert ((upper - lower).mean(axis=0) / 3.29 > 0.4 * expected).all()
    assert (drawn.mean("row") > 0.4 * expected).all()


def test_a_fit_with_covariates_is_saved_whole(fitted, tmp_path):
    fit, X, _ = fitted
    fit.save(tmp_path / "fit.nc")
    loaded = bica.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(loaded.transform(X), fit.transform(X, covariates=Z), atol=1e-9)
    np.testing.assert_allclose(loaded.source_draws(X, 8), fit.source_draws(X, 8), atol=1e-6)
    assert str(loaded.summary()) == str(fit.summary())
    assert "depends on the covariates 'year', 'season'" in " ".join(loaded.summary().verdict)
    assert "coefficients" in loaded.model_.named_vars


def test_rows_without_their_covariates_are_left_out_and_named():
    X = pd.DataFrame(record(ROWS, 2))
    spec = bica.build_model(X, covariates=X.shift(2), lags=0).spec
    assert spec.rows.positions[0] == 2
    assert any("2 rows, where a covariate is missing" in note for note in spec.findings.notes)


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (Z[1:], "399 rows and the data 400"),
        (Z.assign(one=1.0), "constant, or follow from the earlier ones: 'one'"),
        (Z.assign(both=Z["year"] - 2 * Z["season"]), "earlier ones: 'both'"),
        (Z.assign(label="a"), "In the covariates: Not every column holds numbers"),
        (record(ROWS, 2)[:, 1], "leave nothing of 'x1'"),
    ],
)
def test_bad_covariates_say_why(covariates, message):
    with pytest.raises(ValueError, match=message):
        bica.build_model(record(ROWS, 2), covariates=covariates)


@given(st.integers(0, 1000), st.integers(1, 4))
def test_the_pilots_regression_is_least_squares_in_any_units(seed, count):
    rng = np.random.default_rng(seed)
    given = rng.normal(5, 1, (30, count)) * 10.0 ** rng.integers(-6, 7, count)
    values = rng.normal(size=(30, 2))
    found = Regression.fit(pd.DataFrame(given), values, ["a", "b"])
    design = found.design(given)
    np.testing.assert_allclose(design.T @ design / 30, np.eye(count), atol=1e-9)
    np.testing.assert_allclose(design.T @ (values - design @ found.effects), 0, atol=1e-9)
