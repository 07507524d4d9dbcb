import tracemalloc

import enumeration
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from source_cases import CASES, OBLIQUE, TALL, THESIS, densities, errors, simulate

from bica.posterior import sources

MILD = ["thesis, noise 0.05", "thesis, noise 0.5", "oblique", "tall", "oblique, combs"]


def uncertain(A, shapes, noise, rng, draws=100, spread=0.02):
    """Draws with scatter in every parameter, and sigma flat from 0 to `noise`."""
    A = np.asarray(A, dtype=float)
    theta, knots, bandwidth = densities(shapes)
    theta = rng.gamma(1000 * theta, size=(draws, *theta.shape))
    return enumeration.as_posterior(
        A + spread * rng.standard_normal((draws, *A.shape)),
        4 + spread * rng.standard_normal((draws, A.shape[1])),
        rng.uniform(0, noise, (draws, 1)) * np.ones(A.shape[1]),
        theta / theta.sum(axis=2, keepdims=True),
        knots,
        bandwidth,
    )


def every_result(posterior, X, **options):
    return [
        sources.source_mean(posterior, X, **options),
        *sources.source_interval(posterior, X, 0.9, **options),
        *sources.impute(posterior, X, 0.9, **options),
        *sources.removed_band(posterior, X, [1], 0.9, **options),
        sources.log_predictive(posterior, X, **options),
        sources.log_likelihood(posterior, X, **options)[0].T,
    ]


@pytest.fixture(scope="module")
def gappy():
    rng = np.random.default_rng(1)
    posterior = uncertain(TALL[:, :4], ["gamma", "bimodal", "three spikes"], 0.6, rng, draws=6)
    return posterior, simulate(posterior, 60, rng, missing=0.3)[2]


def test_enumeration_matches_a_gaussian_written_as_a_mixture():
    knots = np.tile(np.linspace(-5, 5, 21), (2, 1))
    theta = stats.norm(0, 0.8).pdf(knots) / stats.norm(0, 0.8).pdf(knots[0]).sum()
    A, sigma = TALL[:2, :3], np.array([0.2, 0.5, 1.0])
    posterior = enumeration.as_posterior(A, np.zeros(3), sigma, theta, knots, np.full((2, 21), 0.6))
    X = np.random.default_rng(0).standard_normal((5, 3))
    covariance = A.T @ A + np.diag(sigma**2)
    gain = np.linalg.solve(covariance, A.T)
    expected = stats.multivariate_normal(cov=covariance).logpdf(X)
    assert_allclose(enumeration.log_likelihood(posterior, X)[0, 0], expected, atol=1e-4)
    upper = stats.norm(X @ gain, np.sqrt(1 - np.diag(A @ gain))).ppf(0.95)
    assert_allclose(enumeration.Marginals(posterior, X).quantile(0.95), upper, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_known_models_agree_with_enumeration(name):
    found = errors(name, 400, np.random.default_rng(2))
    mild = name in MILD
    assert found["mean"] < (0.02 if mild else 0.25)
    assert found["log rms"] < (0.02 if mild else 0.1)
    assert abs(found["sources"] - 0.9) < (0.005 if mild else 0.05)
    assert np.isnan(found["gaps"]) or abs(found["gaps"] - 0.9) < 0.02


def assert_within_a_tenth_of_an_sd(estimate, exact):
    """In root mean square, allowing for the Monte Carlo error of a sample of rows."""
    squares = (((estimate - exact.mean) / exact.sd) ** 2).mean(axis=1)
    error = min(stats.sem(squares), 0.002)  # so that a few wild rows cannot excuse themselves
    assert squares.mean() < 0.1**2 + 3 * error


@pytest.mark.parametrize(
    ("A", "shapes", "noise"),
    [
        (THESIS, ["gamma", "bimodal"], 1e-4),
        (THESIS, ["gamma", "bimodal"], 0.15),
        (OBLIQUE, ["three spikes", "uniform"], 0.5),
    ],
)
def test_parameter_uncertainty_agrees_with_enumeration(A, shapes, noise):
    rng = np.random.default_rng(3)
    posterior = uncertain(A, shapes, noise, rng)
    _, _, X = simulate(posterior, 40, rng)
    exact = enumeration.Marginals(posterior, X)
    assert_within_a_tenth_of_an_sd(sources.source_mean(posterior, X), exact)
    lower, upper = sources.source_interval(posterior, X, 0.9)
    assert exact.cdf(lower).mean() == pytest.approx(0.05, abs=0.015)
    assert exact.cdf(upper).mean() == pytest.approx(0.95, abs=0.015)

    removed = enumeration.Marginals(posterior, X, lambda A, *_: (-A * [[0], [1]], 0.0, 0.0))
    cleaned, lower, upper = sources.removed_band(posterior, X, [1], 0.9)
    assert_within_a_tenth_of_an_sd(cleaned - X, removed)
    assert (removed.cdf(upper - X) - removed.cdf(lower - X)).mean() == pytest.approx(0.9, abs=0.03)

    # The predictive density averages 64 of the 100 draws: allow that subsample's standard error.
    density = np.exp(enumeration.log_likelihood(posterior, X)[0])
    error = density.std(axis=0) * np.sqrt(1 / 64 - 1 / 100)
    z = (np.exp(sources.log_predictive(posterior, X)) - density.mean(axis=0)) / error
    assert np.sqrt((z**2).mean()) < 2


@pytest.mark.parametrize(("noise", "missing"), [(1e-3, 0.0), (1.0, 0.1)])
def test_intervals_cover_with_many_sources(noise, missing):
    rng = np.random.default_rng(4)
    shapes = ["gamma", "bimodal", "uniform", "peaked"] * 8
    posterior = uncertain(rng.standard_normal((32, 36)), shapes, noise, rng, 300, spread=0.005)
    S, complete, X = simulate(posterior, 600, rng, missing)
    lower, upper = sources.source_interval(posterior, X, 0.9)
    assert 0.85 < ((lower < S) & (upper > S)).mean() < 0.95
    filled, lower, upper = sources.impute(posterior, X, 0.9)
    gaps = np.isnan(X)
    assert_array_equal(filled[~gaps], X[~gaps])
    if missing:
        assert 0.85 < ((lower < complete) & (complete < upper))[gaps].mean() < 0.95


def test_sources_that_the_draws_rotate_freely_get_wide_intervals():
    rng = np.random.default_rng(5)
    mixing = np.tile(np.eye(3), (200, 1, 1))
    mixing[:, 1:, 1:] = stats.special_ortho_group(2).rvs(200, random_state=rng)
    theta, knots, bandwidth = densities(["gamma"] * 3)
    knots[1:], bandwidth[1:] = 0, 1
    posterior = enumeration.as_posterior(
        mixing @ TALL[:, :3], np.zeros(3), np.full(3, 0.01), theta, knots, bandwidth
    )
    S, _, X = simulate(posterior, 500, rng)
    assert sources.source_mean(posterior, X)[:, 1:].std() < 0.2
    lower, upper = sources.source_interval(posterior, X, 0.9)
    assert (((lower < S) & (upper > S)).mean(axis=0) > 0.85).all()
    _, lower, upper = sources.removed_band(posterior, X, [1, 2], 0.9)
    assert (upper - lower).max() < 0.3  # their sum is known, though neither is


def test_a_row_gets_the_same_answer_in_any_batch_order_or_thread(gappy, monkeypatch):
    posterior, X = gappy
    whole = every_result(posterior, X)
    order = np.random.default_rng(0).permutation(len(X))
    monkeypatch.setattr(sources, "CHUNK_CELLS", 1)
    for rows in (order, order[:1], order[:0]):
        for part, full in zip(every_result(posterior, X[rows], n_jobs=2), whole, strict=True):
            assert_allclose(part, full[rows], rtol=0, atol=1e-9)


@given(st.lists(st.integers(-13, 6), min_size=4, max_size=4))
def test_units_do_not_matter(gappy, exponents):
    posterior, X = gappy
    units = 10.0 ** np.array(exponents)
    scale = xr.DataArray(units, dims="channel")
    scaled = posterior.assign({name: posterior[name] * scale for name in ("A", "mean", "sigma")})
    expected = sources.source_interval(posterior, X)
    assert_allclose(sources.source_interval(scaled, X * units), expected, atol=1e-6)
    expected = sources.impute(posterior, X)
    assert_allclose(sources.impute(scaled, X * units) / units, expected, atol=1e-6)
    expected = sources.log_predictive(posterior, X) - ~np.isnan(X) @ np.log(units)
    assert_allclose(sources.log_predictive(scaled, X * units), expected, atol=1e-6)


@given(st.integers(-9, 1), st.integers(-6, 0), st.integers(0, 6))
def test_extreme_noise_conditioning_and_outliers_give_finite_ordered_results(noise, angle, outlier):
    A = np.array([[1, 1, 0.3], [1, 1 + 10.0**angle, 0.3], [0.2, -1, 1]])
    mixture = densities(["three spikes", "bimodal", "peaked"])
    posterior = enumeration.as_posterior(A, np.zeros(3), np.full(3, 10.0**noise), *mixture)
    _, _, X = simulate(posterior, 30, np.random.default_rng(0), missing=0.3)
    X[:5, 0] = 10.0**outlier
    lower, upper = sources.source_interval(posterior, X)
    assert np.isfinite([lower, upper, sources.source_mean(posterior, X)]).all()
    assert (lower <= upper).all()
    assert np.isfinite(sources.impute(posterior, X)).all()
    assert np.isfinite(sources.log_predictive(posterior, X)).all()


def test_without_noise_the_likelihood_is_a_change_of_variables_even_far_out():
    A = np.array([[1, 1], [1, 1.01]])
    theta, knots, bandwidth = densities(["gamma", "bimodal"])
    posterior = enumeration.as_posterior(A, [0, 0], [1e-9, 1e-9], theta, knots, bandwidth)
    S = np.array([[0.3, -0.7], [300, 1.0], [-40, 50]])
    kernels = stats.norm(knots, bandwidth).logpdf(S[:, :, None])
    expected = np.logaddexp.reduce(
        kernels + np.log(theta + 1e-300), 2, where=theta > 0, initial=-np.inf
    )
    found = sources.log_predictive(posterior, S @ A)
    assert_allclose(found, expected.sum(axis=1) - np.log(np.linalg.det(A)), rtol=1e-5)
    assert_allclose(sources.source_mean(posterior, S @ A), S, atol=1e-6)


def test_an_empty_row_gets_the_prior():
    mixture = densities(["exponential", "bimodal"])
    posterior = enumeration.as_posterior(OBLIQUE, [1, 2], [0.3, 0.3], *mixture)
    X = np.full((1, 2), np.nan)
    exact = enumeration.Marginals(posterior, X)
    expected = [exact.quantile(0.005), exact.quantile(0.995)]
    assert_allclose(sources.source_interval(posterior, X, 0.99), expected, atol=1e-3)
    assert_allclose(sources.impute(posterior, X)[0], [[1, 2]], atol=1e-9)
    assert sources.log_predictive(posterior, X) == pytest.approx(0, abs=1e-9)


def test_chains_and_a_shared_sigma_keep_their_layout():
    rng = np.random.default_rng(6)
    chains = [uncertain(THESIS, ["gamma", "bimodal"], 0.2, rng, draws=3) for _ in range(2)]
    posterior = xr.concat(chains, "chain")
    posterior["sigma"] = posterior["sigma"].isel(channel=0)
    _, _, X = simulate(chains[0], 10, rng)
    found = sources.log_likelihood(posterior.transpose("draw", ...), X)
    assert_allclose(found, enumeration.log_likelihood(posterior, X), atol=0.01)


def test_removing_nothing_returns_the_data(gappy):
    posterior, X = gappy
    for result in sources.removed_band(posterior, X, []):
        assert_allclose(result, X, atol=1e-100)


def test_working_memory_does_not_grow_with_the_rows(gappy):
    posterior = gappy[0].isel(draw=[0])
    peaks = []
    for rows in (10, 5000, 40_000):
        X = simulate(posterior, rows, np.random.default_rng(0))[2]
        tracemalloc.start()
        sources.source_interval(posterior, X)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 3 * X.nbytes


def test_bad_input_is_named(gappy):
    posterior, X = gappy
    with pytest.raises(ValueError, match="4 channels"):
        sources.source_mean(posterior, X.T)
    with pytest.raises(ValueError, match="infinite"):
        sources.log_predictive(posterior, np.full((1, 4), np.inf))
    with pytest.raises(ValueError, match="between 0 and 1"):
        sources.source_interval(posterior, X, 90)
    for exclude in ([3], [-1], [True, False, True]):
        with pytest.raises(ValueError, match="from 0 to 2"):
            sources.removed_band(posterior, X, exclude)
    with pytest.raises(ValueError, match="must be positive"):
        sources.impute(posterior.assign(sigma=0 * posterior["sigma"]), X)
