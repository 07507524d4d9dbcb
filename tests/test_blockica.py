import tracemalloc
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.utils.estimator_checks import check_estimator

from bica.base import DataWarning
from bica.blockica import METHODS, BlockICA, SeparationWarning, fit_blocks
from bica.scatter import inverse_fisher, lagged_spectra
from bica.studies.metrics import amari_error
from bica.studies.nonstationary import simulate_blocks
from bica.studies.series import RECIPES

pytestmark = pytest.mark.filterwarnings("ignore::bica.blockica.SeparationWarning")
SUITED = {"covariance": "changing-variance", "fisher": "changing-shape", "lagged": "autoregressive"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", METHODS)
def test_passes_scikit_learns_checks(method):
    check_estimator(BlockICA(method=method))


@pytest.mark.parametrize(
    ("method", "case", "target"),
    [
        ("covariance", "changing-variance", 0.045),
        ("fisher", "changing-variance", 0.045),
        ("fisher", "changing-shape", 0.2),
        ("lagged", "autoregressive", 0.05),
    ],
)
def test_median_error(method, case, target):
    mixtures = [simulate_blocks(case, random_state=seed) for seed in range(100, 160)]
    errors = [amari_error(fit_blocks(d.X, d.blocks, method=method)[0], d.mixing) for d in mixtures]
    assert np.median(errors) <= target


@pytest.mark.parametrize("criterion", ["likelihood", "least_squares"])
@pytest.mark.parametrize("method", METHODS)
def test_units_offsets_and_extra_channels_do_not_change_the_sources(method, criterion):
    mixture = simulate_blocks(SUITED[method], random_state=0)
    estimator = BlockICA(3, method=method, blocks=8, criterion=criterion)
    sources = estimator.fit_transform(mixture.X)
    assert_allclose(sources.std(axis=0), 1)
    assert_allclose(estimator.inverse_transform(sources), mixture.X, atol=1e-9)
    rng = np.random.default_rng(0)
    tall = mixture.X @ rng.standard_normal((3, 6)) + 0.01 * rng.standard_normal((len(sources), 6))
    others = estimator.fit_transform((tall + 4000) * np.repeat([1e-13, 1e-5], 3))
    assert (np.abs(sources.T @ others).max(axis=1) / len(sources) > 0.99).all()


@pytest.mark.parametrize("method", METHODS)
def test_labels_follow_rows_that_are_set_aside(method):
    mixture = simulate_blocks(SUITED[method], random_state=1)
    labels = np.array([*"abcdefgh"])[mixture.blocks]
    X, lost = mixture.X.copy(), (labels == "a").sum() + 100
    X[:lost, 0] = np.nan
    with pytest.warns(DataWarning):
        fit = BlockICA(method=method).fit(X, blocks=labels)
    assert fit.block_names_ == [*"bcdefgh"]
    expected = fit_blocks(X[lost:], mixture.blocks[lost:], method=method)[0]
    assert_allclose(fit.mixing_, expected, atol=1e-3)


def test_blocks_may_be_scattered_and_have_their_own_offsets():
    mixture = simulate_blocks("changing-variance", random_state=2)
    rng = np.random.default_rng(0)
    order = rng.permutation(len(mixture.X))
    moved = mixture.X + rng.standard_normal((8, 3))[mixture.blocks]
    found = BlockICA().fit(moved[order], blocks=mixture.blocks[order]).mixing_
    assert amari_error(found, BlockICA(blocks=8).fit(mixture.X).mixing_) < 1e-3


@pytest.mark.parametrize("method", ["covariance", "fisher"])
def test_a_silent_block_does_no_harm(method):
    mixture = simulate_blocks("changing-variance", random_state=3)
    X = np.where(mixture.blocks[:, None] == 3, 0.0, mixture.X)
    errors = [
        amari_error(fit_blocks(X[rows], mixture.blocks[rows], method=method)[0], mixture.mixing)
        for rows in (slice(None), mixture.blocks != 3)
    ]
    assert errors[0] < 1.2 * errors[1]


def test_sources_that_nothing_separates_get_a_warning_and_separable_ones_do_not():
    def warned(case, seed):
        with warnings.catch_warnings(record=True, action="always") as caught:
            BlockICA(blocks=8).fit(simulate_blocks(case, random_state=seed).X)
        return any(warning.category is SeparationWarning for warning in caught)

    assert sum(warned("changing-shape", seed) for seed in range(40)) >= 30
    assert sum(warned("changing-variance", seed) for seed in range(40)) <= 6


@pytest.mark.parametrize("gamma", [0, 1, 2])
def test_fisher_matrix_matches_numerical_gradients_of_the_leave_one_out_density(gamma):
    block = np.random.default_rng(0).laplace(size=(40, 2)) @ [[2, 1], [0, 1]]
    kernel = stats.multivariate_normal(cov=0.5**2 * np.cov(block.T, bias=True))
    M = np.zeros((2, 2))
    for i, point in enumerate(block):
        gaps = point - np.delete(block, i, axis=0)
        slope = [(kernel.pdf(gaps + h) - kernel.pdf(gaps - h)).sum() for h in 1e-5 * np.eye(2)]
        M += np.outer(slope, slope) / kernel.pdf(gaps).sum() ** gamma
    expected = np.linalg.inv(M)
    assert_allclose(inverse_fisher(block, gamma, 0.5)[0], expected / expected.trace(), rtol=1e-6)


def test_fisher_memory_does_not_grow_with_the_square_of_a_block():
    block = np.random.default_rng(0).standard_normal((20_000, 3))
    tracemalloc.start()
    inverse_fisher(block, 1.5, None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_lags_do_not_cross_blocks_or_gaps():
    rows = np.random.default_rng(0).standard_normal((200, 2)).cumsum(axis=0)
    parts = [part - part.mean(axis=0) for part in (rows[:100], rows[100:])]
    one, steps = np.zeros(200, dtype=int), np.arange(200)
    apart = np.mean([lagged_spectra(part, one[:100], steps[:100], 5) for part in parts], axis=0)
    assert_allclose(lagged_spectra(rows, steps // 100, steps, 5), apart)
    assert_allclose(lagged_spectra(np.vstack(parts), one, steps + 5 * (steps // 100), 5), apart)
    assert (np.linalg.eigvalsh(apart) > 0).all()


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({"method": "sobi"}, None, "method must be"),
        ({"criterion": "off"}, None, "criterion must be"),
        ({"gamma": 3}, None, "gamma must be"),
        ({"bandwidth": 0}, None, "bandwidth must be"),
        ({"lags": 0}, None, "lags must be"),
        ({"n_components": "auto"}, None, "cannot count"),
        ({"blocks": 1}, None, "at least 2"),
        ({"blocks": 1000}, None, "cannot fill"),
        ({"method": "lagged"}, np.arange(2000) % 2, "adjacent"),
    ],
)
def test_bad_settings_are_named(options, labels, message):
    with pytest.raises(ValueError, match=message):
        BlockICA(**options).fit(simulate_blocks("changing-variance").X, blocks=labels)


@pytest.mark.parametrize("case", RECIPES)
def test_cases_have_standard_sources(case):
    mixture = simulate_blocks(case, rows=200_000, random_state=0)
    # Five standard errors for AR(0.9), the slowest to average.
    assert_allclose(mixture.sources.mean(axis=0), 0, atol=0.05)
    assert_allclose(mixture.sources.var(axis=0), 1, atol=0.08)
    signal = mixture.sources @ mixture.mixing.T
    share = (mixture.X - signal).std() / signal.std()
    assert share == pytest.approx(0.3 * (case == "changing-oblique"), abs=0.005)


def test_serial_cases_have_their_autocorrelations_and_marginals():
    series = simulate_blocks("autoregressive", rows=100_000, random_state=0).sources
    found = (series[1:] * series[:-1]).mean(axis=0) / series.var(axis=0)
    assert_allclose(found, [0.9, 0.5, 0.1], atol=0.015)
    thinned = simulate_blocks("serial-laplace", rows=200_000, random_state=0).sources[::50].ravel()
    assert stats.kstest(thinned, stats.laplace(scale=0.5**0.5).cdf).pvalue > 1e-3
