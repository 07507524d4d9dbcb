import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import signal, stats
from scipy.io import wavfile
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from bica import MICA, amari_error, simulate
from bica import autoregression as ar
from bica.densities.table import TabulatedDensity
from bica.mica import GaussianSourcesWarning, solver
from bica.mica.fit import whiten


def error(mixture):
    """The Amari error of a fit, which must not warn."""
    with warnings.catch_warnings(action="error", category=UserWarning):
        fitted = MICA(random_state=0).fit(mixture.X)
    return amari_error(fitted.mixing_, mixture.mixing)


@pytest.mark.parametrize("lags", [0, 2])
def test_the_gradient_is_the_losss(lags):
    white = whiten(simulate("II(b)", random_state=0).X, 3)[0]
    rng, runs = np.random.default_rng(0), np.array([[0, 300], [300, white.shape[1]]])
    series = solver.WhiteSeries(
        white, ar.spans_of(runs, lags), ar.lagged_covariances(white, runs, lags)
    )

    def unit_rows(matrix):
        return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)

    unmixing = unit_rows(np.eye(3) + 0.3 * rng.standard_normal((3, 3)))
    start = solver.locate(series, unmixing, 0.3 * rng.standard_normal((3, lags)))
    densities = [TabulatedDensity(z) for z in start.innovations]
    scores, ridge = np.empty_like(start.innovations), rng.random((3, 1))

    def loss(step):
        moved = unit_rows(unmixing + step[:, :3] @ unmixing)
        point = solver.locate(series, moved, start.filters + step[:, 3:])
        total = sum(map(TabulatedDensity.loss, densities, point.innovations, scores, strict=False))
        total += np.log(point.sd).sum() + 0.5 * (ridge * point.filters**2).sum()
        return total - np.linalg.slogdet(moved).logabsdet

    steps = 1e-6 * np.eye(3 * (3 + lags)).reshape(-1, 3, 3 + lags)
    numerical = [(loss(step) - loss(-step)) / 2e-6 for step in steps]
    loss(0 * steps[0])
    gradient = solver._gradient(series, start, scores, ridge)
    np.testing.assert_allclose(gradient.ravel(), numerical, atol=1e-6)


def test_the_error_is_near_the_information_bound():
    """For two sources of Fisher information J, a leak has variance J / (J^2 - 1) / rows."""
    # Modes this far apart have the information of one: the source's variance over a mode's.
    information = 6.25 / 0.25
    leaks = []
    for seed in range(60):
        mixture = simulate(["bimodal", "bimodal"], random_state=seed)
        gain = MICA(random_state=0).fit(mixture.X).components_ @ mixture.mixing
        leaks.extend(np.abs(gain).min(axis=1))
    efficiency = information / (information**2 - 1) / 1000 / np.mean(np.square(leaks))
    assert efficiency == pytest.approx(1, abs=3 * np.sqrt(2 / len(leaks)))


@pytest.mark.parametrize("seed", range(5))
def test_multimodal_sources_do_not_trap_it(seed):
    # At a false optimum two sources are mixed about equally, which adds over 0.25.
    sources = [f"bach-jordan-{letter}" for letter in "jjmpq"] + ["trimodal"]
    assert error(simulate(sources, rows=2000, random_state=seed)) < 0.12


def test_64_sources():
    mixture = simulate(32 * ["exponential", "uniform"], rows=6000, random_state=0)
    fitted = MICA(restarts=0).fit(mixture.X)
    assert np.abs(fitted.components_ @ mixture.mixing).max(axis=0).min() > 0.9
    assert fitted.converged_


def test_fewer_sources_than_channels():
    # Channels are standardised, so one with weak loadings would pass its noise on to the others.
    mixing = np.cos(np.outer(np.arange(8), [0.3, 1.1, 2.0]) + 0.5)
    mixture = simulate("tall", mixing=mixing, noise=0.1, random_state=0)
    fitted = MICA(3).fit(mixture.X)
    assert amari_error(fitted.mixing_, mixture.mixing) < 0.1
    np.testing.assert_allclose(fitted.components_ @ fitted.mixing_, np.eye(3), atol=1e-10)
    assert np.std(fitted.inverse_transform(fitted.transform(mixture.X)) - mixture.X) < 0.12


@pytest.mark.parametrize("channels", [4, 6])
def test_units_offsets_and_seeds_change_nothing(channels):
    X = simulate(4 * ["laplace"], channels=channels, noise=0.05, random_state=0).X
    units = np.resize([1e-13, 1e-5], channels)
    first = MICA(4, random_state=0).fit(X)
    for seed in range(1, 4):
        other = MICA(4, random_state=seed).fit((X + 4000) * units)
        np.testing.assert_allclose(other.mixing_ / units[:, None], first.mixing_, atol=1e-4)
        np.testing.assert_allclose(other.components_ * units, first.components_, atol=1e-4)


def test_sources_are_in_the_identifying_form_with_their_densities():
    X = simulate("I(c)", rows=3000, random_state=0).X
    fitted = MICA().fit(X)
    sources = fitted.transform(X)
    np.testing.assert_allclose(sources.std(axis=0), 1)
    np.testing.assert_allclose(stats.skew(sources), [1, 0.384], atol=0.3)
    for source, density in zip(sources.T, fitted.densities_, strict=True):
        assert stats.kstest(source, density.cdf).pvalue > 1e-3


def test_it_says_what_to_change_when_it_does_not_converge():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        fitted = MICA(max_iter=1).fit(simulate("II(b)", random_state=0).X)
    assert not fitted.converged_


@pytest.mark.parametrize("seed", range(3))
def test_two_gaussian_sources_are_flagged_but_one_is_not(seed):
    with pytest.warns(GaussianSourcesWarning, match="mica1, mica2"):
        MICA().fit(simulate(["gaussian", "exponential", "gaussian"], random_state=seed).X)
    assert error(simulate(["gaussian", "exponential", "uniform"], random_state=seed)) < 0.15


@pytest.mark.parametrize("options", [{"n_components": "auto"}, {"restarts": -1}, {"max_iter": 0}])
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        MICA(**options).fit(simulate(random_state=0).X)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learn_conventions():
    check_estimator(MICA(restarts=0, max_iter=5), on_skip=None)


def test_it_does_not_import_pymc():
    code = "import sys; from bica import MICA, compare; sys.exit('pymc' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("ignore::bica.mica.GaussianSourcesWarning")
def test_it_finds_the_foetal_heartbeat(real_data):
    sources = MICA(random_state=0).fit_transform(np.loadtxt(real_data / "foetal_ecg.dat")[:, 1:])
    beats = [len(signal.find_peaks(np.abs(s), height=3, distance=60)[0]) for s in sources.T]
    assert {14, 22} <= set(beats)


def test_it_separates_speech(real_data):
    voices = [wavfile.read(path)[1][:200_000:4] for path in sorted(real_data.glob("speech*.wav"))]
    mixing = np.random.default_rng(0).standard_normal((3, 3))
    found = MICA(random_state=0).fit(stats.zscore(np.array(voices, float).T) @ mixing.T).mixing_
    assert amari_error(found, mixing) < 0.02
