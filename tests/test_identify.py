import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bica import simulate
from bica.identify import identifying_form


@given(st.integers(0, 10**6))
def test_equivalent_solutions_have_one_form(seed):
    rng = np.random.default_rng(seed)
    mixture = simulate(
        ["gamma4", "laplace", "laplace", "exponential"], channels=5, random_state=rng
    )
    order, factors = rng.permutation(4), rng.choice([-1, 1], 4) * 10 ** rng.uniform(-3, 3, 4)
    units = 10 ** rng.uniform(-9, 9, (5, 1))
    mixing, sources = identifying_form(mixture.mixing, mixture.sources)
    other = identifying_form(
        units * mixture.mixing[:, order] / factors, mixture.sources[:, order] * factors
    )
    np.testing.assert_allclose(other[0], units * mixing)
    np.testing.assert_allclose(other[1], sources)
    np.testing.assert_allclose(sources @ mixing.T, mixture.X, atol=1e-10)
    np.testing.assert_allclose(sources.std(axis=0), 1)


def test_skewness_is_positive_and_falling():
    mixture = simulate(["bimodal", "exponential", "gamma4"], rows=20_000, random_state=0)
    _, sources = identifying_form(-mixture.mixing, -mixture.sources)
    np.testing.assert_allclose(stats.skew(sources), [2, 1, 0.384], atol=0.25)


@pytest.mark.parametrize("density", ["uniform", "gamma4"])
def test_symmetric_and_tied_sources_do_not_follow_sampling_noise(density):
    truth = np.array([[2, 0.3], [1, -0.5], [0.2, 0.9]])
    agreed = 0
    for seed in range(100):
        sources = simulate([density, density], random_state=seed).sources
        agreed += np.allclose(identifying_form(truth[:, ::-1], sources)[0], truth, rtol=0.2)
    # Sorting on skewness would agree half the time at best; a test at three sds errs in under 1%.
    assert agreed >= 95


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="constant"):
        identifying_form(np.eye(2), np.ones((9, 2)))
    with pytest.raises(ValueError, match="channels, sources"):
        identifying_form(np.eye(3), np.ones((9, 2)))
