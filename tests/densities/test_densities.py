import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats
from sklearn.utils.estimator_checks import check_estimator

from bica import MixtureDensity
from bica.densities import asinh_knots, estimator, mixture_weights
from bica.densities.em import constrained_weights
from bica.densities.kernels import kernel_matrix
from bica.densities.knots import even_knots, nested_knots
from bica.densities.table import TabulatedDensity
from bica.studies.laws import LAWS
from bica.studies.metrics import density_errors


def draw(name, size, seed=0):
    return LAWS[name].sample(size, np.random.default_rng(seed))


def moments(fitted):
    mean = fitted.weights_ @ fitted.knots_
    return mean, fitted.weights_ @ ((fitted.knots_ - mean) ** 2 + fitted.bandwidths_**2)


def test_asinh_knots_span_the_values_with_half_gap_bandwidths():
    knots, bandwidths = asinh_knots(np.array([-3.0, 0, 40]), 30)
    np.testing.assert_allclose(knots[[0, -1]], [-3, 40])
    np.testing.assert_allclose(np.diff(np.arcsinh(knots / 2), 2), 0, atol=1e-12)
    np.testing.assert_allclose(bandwidths[1:-1], np.gradient(knots)[1:-1] / 2, rtol=0.01)


def test_nested_knots_follow_table_3_1():
    def knots(count):
        return nested_knots(np.array([0.0, 8]), count)[0].tolist()

    assert knots(7) == [0, 1, 2, 4, 6, 7, 8]
    assert knots(9) == [*range(9)]
    assert all(set(knots(count)) < set(knots(count + 1)) for count in range(2, 40))


def test_mixture_weights_recover_known_weights():
    rng, knots, truth = np.random.default_rng(0), np.array([-2.0, 0, 2]), [0.2, 0.7, 0.1]
    values = rng.choice(knots, 20_000, p=truth) + 0.5 * rng.standard_normal(20_000)
    weights = mixture_weights(values, knots, np.full(3, 0.5))
    np.testing.assert_allclose(weights, truth, atol=4 * 0.5 / np.sqrt(20_000))


def test_constrained_em_reaches_the_optimum_of_a_general_solver():
    values = draw("gamma4", 150)
    knots, bandwidths = even_knots(values, 9)
    kernels = kernel_matrix(values, knots, bandwidths)
    constraints = np.column_stack([knots, knots**2 + bandwidths**2 - 1])
    weights, _ = constrained_weights(kernels, np.full(150, 1 / 150), constraints, 1e-9)
    best = optimize.minimize(
        lambda w: -np.log(kernels @ w).mean(),
        np.full(9, 1 / 9),
        bounds=[(1e-12, 1)] * 9,
        constraints={"type": "eq", "fun": lambda w: np.r_[w @ constraints, w.sum() - 1]},
        tol=1e-12,
    )
    assert -np.log(kernels @ weights).mean() == pytest.approx(best.fun, abs=1e-6)


@given(st.integers(0, 10**6), st.integers(3, 25), st.floats(0.2, 8))
def test_weights_are_found_exactly_when_they_exist(seed, count, variance):
    values = draw("3.5(c)", 60, seed)
    knots, bandwidths = even_knots(values, count)
    # The moments that weights can reach are the convex hull of points on a parabola.
    inner, outer = -knots[knots <= 0].max() * knots[knots > 0].min(), -knots[0] * knots[-1]
    density = MixtureDensity(count, mean=0, variance=variance, grid="even")
    if inner < variance - bandwidths[0] ** 2 < outer:
        np.testing.assert_allclose(moments(density.fit(values)), [0, variance], atol=1e-8)
    else:
        with pytest.raises(ValueError, match="meet the constraints"):
            density.fit(values)


@pytest.mark.parametrize(("size", "scale", "shift"), [(80, 1e-13, 0), (50_000, 30, 4000)])
def test_the_default_holds_the_samples_moments(size, scale, shift):
    values = draw("t3", size) * scale + shift
    mean, variance = moments(MixtureDensity().fit(values))
    assert (mean - values.mean()) / scale == pytest.approx(0, abs=1e-8)
    assert variance / values.var() == pytest.approx(1, abs=1e-8)


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_general_moments_hold(kernel):
    wanted = [(lambda x: x**3, 1.0), (lambda x: x < 0.3, 0.6), (lambda x: 2 * x, 0.0)]
    density = MixtureDensity(12, mean=0, variance=1, moments=wanted, kernel=kernel, grid="even")
    density.fit(draw("gamma4", 200))
    grid = np.linspace(-12, 12, 48_001)
    found = [np.trapezoid(grid**power * density.pdf(grid), grid) for power in range(4)]
    np.testing.assert_allclose(found, [1, 0, 1, 1], atol=1e-8)
    assert density.cdf(0.3) == pytest.approx(0.6, abs=1e-8)


def test_dropping_constraints_raises_the_likelihood():
    values = stats.gamma(4, -2, 0.5).ppf((np.arange(200) + 0.5) / 200)  # mean 0, variance 1
    scores = [
        MixtureDensity(10, mean=mean, variance=variance, grid="even").fit(values).score(values)
        for mean, variance in [(0.3, 0.6), (0.3, None), (None, None)]
    ]
    assert scores[0] + 1 < scores[1] < scores[2] - 1


@pytest.mark.parametrize("kernel", ["gaussian", "biweight"])
def test_density_distribution_score_and_samples_agree(kernel):
    density = MixtureDensity(kernel=kernel).fit(draw("3.5(c)", 100)[:, None])
    grid = np.linspace(-6, 8, 14_001)
    mass = integrate.cumulative_trapezoid(density.pdf(grid), grid, initial=0)
    np.testing.assert_allclose(density.cdf(grid), mass, atol=1e-4)
    points = np.linspace(-1, 1, 17)
    slope = (density.score_samples(points + 1e-6) - density.score_samples(points - 1e-6)) / 2e-6
    np.testing.assert_allclose(density.score_function(points), slope, atol=1e-5)
    assert stats.kstest(density.sample(5000, 0)[:, 0], density.cdf).pvalue > 1e-3
    assert np.isfinite(density.score_samples([1e3])) == (kernel == "gaussian")


def test_the_stopping_test_stops_at_the_first_idle_knot():
    values = draw("3.5(c)", 150, seed=3)
    stop = MixtureDensity("test", min_knots=12, alpha=0.2).fit(values).n_knots_
    fits = [MixtureDensity(n, grid="nested").fit(values) for n in range(12, stop + 2)]
    gains = np.diff([fit.score_samples(values) for fit in fits], axis=0)
    helps = stats.ttest_1samp(gains, 0, axis=1).statistic > stats.norm.isf(0.2)
    assert helps.tolist() == [True] * (stop - 12) + [False]


def test_the_default_does_not_stop_early_as_the_test_does():
    """The test stops early on 7 samples in 10, with a divergence near 0.5 instead of 0.08.

    So its mean over 12 samples is below 0.15 about twice in 10,000 seeds.
    """

    def divergence(rule, samples):
        fits = [MixtureDensity(rule).fit(draw("3.5(c)", 150, seed)) for seed in range(samples)]
        return np.mean([density_errors(LAWS["3.5(c)"], fit)[0] for fit in fits])

    assert divergence("average", 4) < 0.15 < divergence("test", 12)


def test_binning_hardly_changes_the_fit(monkeypatch):
    values = draw("t3", 5000)
    binned = MixtureDensity(25).fit(values)
    monkeypatch.setattr(estimator, "_MOST_POINTS", 5000)
    np.testing.assert_allclose(binned.weights_, MixtureDensity(25).fit(values).weights_, atol=1e-3)


@pytest.mark.parametrize("name", ["t3", "bimodal", "exponential"])
def test_the_table_matches_its_mixture(name):
    values = stats.zscore(draw(name, 2000))
    table, scores = TabulatedDensity(values), np.empty(2000)
    change = table.loss(values, scores) - table.loss(0.95 * values, np.empty(2000))
    exact = -table.mixture.score_function(values)
    assert np.std(scores - exact) < 0.05 * np.std(exact)
    exact_change = np.mean(table.mixture.log_pdf(0.95 * values) - table.mixture.log_pdf(values))
    assert change == pytest.approx(exact_change, abs=2e-3)


@pytest.mark.parametrize(
    ("options", "values", "message"),
    [
        ({}, [1, 1, 1], "values that differ"),
        ({}, [1, np.nan], "NaN"),
        ({}, np.eye(3), "one column at a time"),
        ({"mean": 9}, [0, 1, 2], "meet the constraints"),
        ({"mean": None}, [0, 1, 2], "variance=None"),
        ({"variance": -1}, [0, 1, 2], "positive"),
        ({"n_knots": 1}, [0, 1, 2], "n_knots"),
        ({"kernel": "box"}, [0, 1, 2], "biweight"),
        ({"moments": (abs, 1)}, [0, 1, 2], "function, number"),
    ],
)
def test_mistakes_are_named(options, values, message):
    with pytest.raises(ValueError, match=message):
        MixtureDensity(**options).fit(values)


def test_scikit_learn_conventions(monkeypatch):
    """The checks feed several columns, so the estimator is shown only the first."""
    one_variable = estimator._one_variable

    def first_column(X, min_rows=1):
        table = estimator.check_array(X, dtype=np.float64, ensure_min_samples=min_rows)
        return one_variable(table[:, 0], min_rows)

    monkeypatch.setattr(estimator, "_one_variable", first_column)
    monkeypatch.delattr(MixtureDensity, "__sklearn_tags__")
    counts_columns = ["check_n_features_in", "check_n_features_in_after_fitting"]
    check_estimator(
        MixtureDensity(8),
        expected_failed_checks=dict.fromkeys(counts_columns, "it models one variable"),
        on_skip=None,
    )
