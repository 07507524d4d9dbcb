"""What the defaults choose, and that the fit is then right."""

import numpy as np
import pytest
from memory import MIXING, autoregressive, sinusoids
from scipy.signal import lfilter

import bica
from bica.data.screening import screen
from bica.pilot.choice import choose_model
from bica.pilot.faint import noise_bound
from bica.pilot.start import PilotFitter
from bica.sampler.run import new_chain, read_model
from bica.studies.metrics import matched

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUIET = dict(random_state=0, progressbar=False, n_jobs=1)


def chosen(X, count=None, **options):
    """The sources, the lags, and whether there is noise."""
    model = bica.build_model(X, count, random_state=0, **options)
    return *model.spec.pilot.filters.shape[1:], "sigma" in model.named_vars


def z_scores(fit, mixing):
    order, signs = matched(fit.mixing_, mixing)
    draws = fit.mixing_draws().to_numpy()[:, :, order] * signs[:, None]
    return (draws.mean(axis=(0, 1)) - mixing.T) / draws.std(axis=(0, 1))


def degrees_off(fit, mixing):
    true, found = (x / np.linalg.norm(x, axis=0) for x in (mixing, fit.mixing_))
    return np.degrees(np.arccos(np.abs(true.T @ found).max(axis=1).clip(max=1)))


def tall(channels):
    rng = np.random.default_rng(0)
    sources = rng.laplace(size=(1000, 3)) / 2**0.5
    return sources @ rng.normal(size=(3, channels)) + 0.05 * rng.normal(size=(1000, channels))


def waves_and_hum(seed):
    rng, seconds = np.random.default_rng(seed), np.arange(2000) / 500
    sine, square, hum = np.sin(2 * np.pi * seconds * np.array([[1.1], [0.7], [50]]) + 0.3)
    mixing = rng.normal(size=(6, 4))
    sources = np.array([sine, np.sign(square), 1.7 * seconds % 1 * 2 - 1, hum])
    return (mixing @ sources).T + 0.05 * rng.normal(size=(2000, 6)), mixing


def large_sparse_source():
    rng = np.random.default_rng(0)
    z = rng.laplace(size=(3000, 8))
    z[:, 0] *= 1 + 30 * (rng.random(3000) < 0.005)
    sources = lfilter([1], [1, -0.8], z, axis=0)
    mixing = np.r_[20, np.ones(7)][:, None] * (np.eye(8) + rng.random((8, 8)))
    return sources / sources.std(axis=0) @ mixing


def tone_and_gaussians():
    z = np.random.default_rng(0).standard_normal((2, 2000))
    tone, slow = 2**0.5 * np.sin(0.3 * np.arange(2000)), lfilter([0.19**0.5], [1, -0.9], z[0])
    return np.c_[tone, slow, z[1]] @ MIXING.T, MIXING


@pytest.mark.parametrize("case", ["thesis", "oblique", "tall"])
def test_independent_rows_keep_the_thesis_model(case):
    data = bica.simulate(case, random_state=0)
    assert chosen(data.X, "auto") == (data.mixing.shape[1], 0, True)


@pytest.mark.parametrize(("noise", "noisy"), [(0, False), (0.5, True)])
def test_memory_is_found_and_noise_is_kept_where_there_is_some(few_refits, noise, noisy):
    # Schwarz's price makes a needless term a chance of about one in a hundred.
    choices = [chosen(autoregressive(seed, noise)[0]) for seed in range(5)]
    assert choices.count((3, 1, noisy)) >= 4


def test_every_row_of_a_series_is_fitted():
    model = bica.build_model(autoregressive(0, 0, poles=(0.99, 0.95, 0.9))[0], random_state=0)
    assert len(model.coords["row"]) == 2000


def test_a_sorted_table_has_no_memory():
    X = bica.simulate("thesis", random_state=0).X
    assert chosen(X[X[:, 0].argsort()])[1] == 0


@pytest.mark.parametrize("setting", [{"standardize": False}, {"noise_variance": (2, 0.01)}])
def test_settings_that_speak_of_noise_keep_it(setting):
    assert chosen(tall(6), **setting) == (6, 0, True)


def test_a_white_gaussian_source_beside_one_with_memory_is_counted():
    z = np.random.default_rng(0).standard_normal((2, 2000))
    X = np.c_[lfilter([0.4], [1, -0.9], z[0]), z[1]] @ MIXING[:2, :2]
    assert chosen(X, "auto")[0] == 2


@pytest.mark.parametrize("seed", range(3))
def test_waves_in_noise_are_counted(few_refits, seed):
    assert chosen(waves_and_hum(seed)[0], "auto")[0] == 4


@pytest.mark.parametrize("count", [None, "auto"])
def test_a_hum_is_not_aliased_and_slow_waves_are_not_biased(few_refits, count):
    X, mixing = waves_and_hum(0)
    errors = degrees_off(bica.BICA(count, draws=100, chains=2, **QUIET).fit(X), mixing)
    assert errors[3] < 1 and errors.max() < 5


def test_spare_sources_leave_the_real_ones_converged():
    fit = bica.BICA(**QUIET).fit(tall(6))
    assert fit.converged_
    assert sorted(fit.verdicts_["verdict"]) == 3 * ["identified"] + 3 * ["near-Gaussian"]


@pytest.mark.parametrize(
    "data",
    [
        autoregressive(0, 0, gaussian=True),
        sinusoids(0, 0),
        sinusoids(0, 0.02),
        tone_and_gaussians(),
    ],
    ids=["gaussian", "pure tones", "tones in noise", "a tone and gaussians"],
)
def test_spectra_identify_sources(data):
    fit = bica.BICA(**QUIET).fit(data[0])
    assert fit.converged_ and fit.identified_.all()
    assert np.abs(z_scores(fit, data[1])).max() < 4  # a false alarm in 1500 seeds
    assert bica.amari_error(fit.mixing_, data[1]) < 0.1


@pytest.mark.parametrize("seed", range(8))
def test_the_quick_estimate_separates_pure_tones(seed):
    X, mixing = sinusoids(seed, 0)
    assert bica.amari_error(bica.MICA(lags="auto", random_state=0).fit(X).mixing_, mixing) < 0.02


def test_a_pure_tone_has_a_density_under_few_lags():
    X, mixing = tone_and_gaussians()
    fit = bica.BICA(lags=3, noise="none", draws=100, **QUIET).fit(X)
    assert np.abs(z_scores(fit, mixing)).max() < 4
    assert "predicts exactly" in fit.summary().verdict[-1]


def test_gaussian_sources_with_one_spectrum_are_not_identified():
    X = autoregressive(0, 0, gaussian=True, poles=(0.7, 0.7, -0.5))[0]
    verdicts = bica.BICA(draws=100, **QUIET).fit(X).verdicts_["verdict"]
    assert sorted(verdicts) == ["identified", "near-Gaussian", "near-Gaussian"]


def test_a_source_that_comes_in_bursts_is_not_called_near_gaussian():
    """As muscle does. Neighbouring rows of these are uncorrelated, but alike in size."""
    rng = np.random.default_rng(0)
    levels = np.exp(0.6 * rng.standard_normal((20, 3))).repeat(200, axis=0)
    X = lfilter([1], [1, -0.6], levels * rng.standard_normal(levels.shape), axis=0) @ MIXING.T
    assert not bica.build_model(X, random_state=0).spec.findings.near_gaussian


@pytest.mark.parametrize("prior", ["normal", "lu"])
def test_a_large_sparse_source_keeps_unit_variance(few_refits, prior):
    """As a blink must. The prior on A would shrink it, and its rows say little of its scale."""
    X = large_sparse_source()
    fit = bica.BICA(prior=prior, draws=100, chains=2, **QUIET).fit(X)
    np.testing.assert_allclose(fit.transform(X).std(axis=0), 1, atol=1e-3)
    assert np.abs(z_scores(fit, fit.mixing_)).max() < 1


def test_chains_start_with_sources_of_unit_variance():
    """The tie on a large sparse source's scale is observed far from zero, and is no start."""
    X = large_sparse_source()
    problem = read_model(bica.build_model(X, random_state=0))
    chain = new_chain(problem, np.random.default_rng(0), 0)
    A = problem.parameters(chain.sweep(1, chain.tuning._replace(path_length=0.0)).draws[0])["A"]
    assert np.abs(problem.target.frame[1]).max() > 0.1
    np.testing.assert_allclose((X @ np.linalg.inv(A)).std(axis=0), 1, atol=1e-3)


@pytest.mark.parametrize("sd", [0, 0.03])
def test_the_bound_on_noise_holds_and_is_close_only_where_there_is_none(sd):
    held, close = [], []
    for seed in range(5):
        data = bica.simulate(8 * ["uniform", "bimodal"], rows=20_000, noise=sd, random_state=seed)
        unmixing = np.linalg.inv(data.mixing)
        unmixing /= (data.X @ unmixing.T).std(axis=0)[:, None]
        bound = noise_bound((data.X - data.X.mean(axis=0)) @ unmixing.T, unmixing)
        held.append(bound >= ((sd * unmixing) ** 2).sum(axis=1).max())
        close.append(bound < 0.003)
    assert sum(held) >= 4
    assert sum(close) >= 4 if sd == 0 else not any(close)


def test_many_sources_lose_their_noise_only_if_the_data_bound_it():
    laws, rng = 8 * ["uniform", "bimodal"], np.random.default_rng(0)
    oblique = rng.normal(size=(16, 16))
    # Equal noise behind an orthogonal mixing leaves the sources independent, and so unbounded.
    cases = [(oblique, 0), (oblique, 0.05), (np.linalg.qr(oblique).Q, 0.2)]
    tables = [
        bica.simulate(laws, mixing=A, rows=20_000, noise=sd, random_state=0).X for A, sd in cases
    ]
    fitters = [PilotFitter(screen(X, None), np.zeros(20_000, int), "auto", rng) for X in tables]
    for fitter in fitters:
        choose_model(fitter, None, "auto", keep_noise=False)
    assert [fitter.noise for fitter in fitters] == ["none", "auto", "auto"]
