import numpy as np
import pytest
from scipy import stats

from bica import simulate
from bica.studies.laws import BACH_JORDAN, LAWS
from bica.studies.simulate import CASES


@pytest.mark.parametrize("name", LAWS)
def test_draws_follow_the_density(name):
    law = LAWS[name]
    grid = law.mean + law.sd * np.sinh(np.linspace(-8, 8, 40_001))
    mass = np.cumsum(law.pdf(grid) * np.gradient(grid))
    assert mass[-1] == pytest.approx(1, abs=1e-3)
    draws = law.sample(4000, np.random.default_rng(0))
    assert stats.kstest(draws, lambda x: np.interp(x, grid, mass)).pvalue > 1e-4
    assert abs(stats.spearmanr(draws, np.arange(4000)).statistic) < 4 / np.sqrt(4000)


@pytest.mark.parametrize(
    ("name", "variance", "skewness"),
    [
        ("3.5(a)", 1, 0),
        ("gamma4", 1, 1),
        ("3.5(c)", 0.9955, 0.679),
        ("3.5(d)", 0.9905, 0.787),
        ("gamma2", 4, 1.414),
        ("weibull2", 4, 0.168),
        ("bimodal", 6.25, 0.384),
        ("trimodal", 7.75, 0.869),
    ],
)
def test_moments_of_the_thesis_densities(name, variance, skewness):
    law, grid = LAWS[name], np.linspace(-60, 60, 120_001)
    assert law.mean == pytest.approx(0, abs=0.005)
    assert law.sd**2 == pytest.approx(variance, abs=1e-3)
    third = np.trapezoid(((grid - law.mean) / law.sd) ** 3 * law.pdf(grid), grid)
    assert third == pytest.approx(skewness, abs=1e-3)


def test_kurtoses_of_the_bach_jordan_mixtures():
    grid = np.linspace(-6, 6, 6001)
    laws = [*BACH_JORDAN.values()][6:]
    found = [np.trapezoid(((grid - f.mean) / f.sd) ** 4 * f.pdf(grid), grid) - 3 for f in laws]
    published = -np.array([168, 74, 50, 53, 67, 47, 82, 62, 80, 77, 29, 67]) / 100
    np.testing.assert_allclose(found, published, atol=0.006)


@pytest.mark.parametrize("case", CASES)
def test_every_case_is_its_sources_mixed(case):
    mixture = simulate(case, rows=2000, random_state=0)
    residual = mixture.X - mixture.sources @ mixture.mixing.T
    assert residual.std() == pytest.approx(mixture.noise, rel=0.05)
    time = 19 if case in ("autoregressive", "serial-laplace") else 1  # (1 + 0.9) / (1 - 0.9)
    assert np.abs(mixture.sources.mean(axis=0)).max() < 4.5 * np.sqrt(time / 2000)
    np.testing.assert_array_equal(mixture.X, simulate(case, rows=2000, random_state=0).X)


def test_the_thesis_case_has_the_printed_matrix_and_unit_sources():
    mixture = simulate(rows=40_000, random_state=0)
    np.testing.assert_allclose(mixture.raw_mixing.T, [[0.75, 0.25], [0.5, -0.5]])
    np.testing.assert_allclose(mixture.source_sd, [1, 2.5])
    np.testing.assert_allclose(mixture.sources.var(axis=0), 1, atol=4 * np.sqrt(3.5 / 40_000))


def test_a_custom_mixture():
    def wave(rows, rng):
        return np.sqrt(2) * np.sin(np.arange(rows))

    mixture = simulate(["laplace", wave], channels=3, noise=[0, 1, 2], random_state=0)
    residual = mixture.X - mixture.sources @ mixture.mixing.T
    np.testing.assert_allclose(residual.std(axis=0), [0, 1, 2], rtol=0.1)
    np.testing.assert_array_equal(mixture.sources[:, 1], wave(1000, None))
    np.testing.assert_array_equal(simulate("I(c)", mixing=np.eye(2)).mixing, np.eye(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"case": "III"}, "Unknown case"),
        ({"case": ["laplace", "cauchy"]}, "Unknown density"),
        ({"case": []}, "empty"),
        ({"rows": 0}, "rows"),
        ({"noise": -1}, "noise"),
        ({"noise": [1, 1, 1]}, "2 channels"),
        ({"channels": 1}, "at least 2"),
        ({"mixing": np.eye(3)}, "2 sources"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        simulate(**options)
