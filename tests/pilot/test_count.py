"""Counting the sources. Each case must come out right for every seed tried."""

import numpy as np
import pytest
from scipy.signal import sawtooth

import bica
from bica.data.screening import screen
from bica.pilot.count import source_evidence
from bica.pilot.factors import fit_factors
from bica.pilot.start import PilotFitter

SEEDS = range(3)


def fitter_for(X):
    data = screen(X, "auto")
    return PilotFitter(data, np.zeros(len(data.rows), int), "auto", np.random.default_rng(0))


def counts(tables, **options):
    evidences = (source_evidence(fitter_for(X), **options) for X in tables)
    return {max(evidence, key=evidence.get) for evidence in evidences}


def tall(channels, noise=0.05):
    sources = 3 * ["laplace"]
    return [bica.simulate(sources, channels=channels, noise=noise, random_state=x).X for x in SEEDS]


def average_reference(X):
    return X - X.mean(axis=1, keepdims=True)


def interpolated(X):
    """The new channel comes first, so that screening keeps it and sets a measured one aside."""
    return np.column_stack([X[:, :3] @ [0.5, 0.3, 0.2], X])


@pytest.mark.parametrize("channels", [6, 16])
@pytest.mark.parametrize("unequal", [False, True])
def test_an_average_reference_adds_no_sources(channels, unequal):
    noise = np.geomspace(0.02, 0.2, channels) if unequal else 0.05
    assert counts(map(average_reference, tall(channels, noise))) == {3}


@pytest.mark.parametrize(
    "derive",
    [
        interpolated,
        lambda X: average_reference(interpolated(X)),
        lambda X: X - X[:, :2].mean(axis=1, keepdims=True),
        lambda X: np.column_stack([X[:, 4], X, np.ones(len(X))]),
        lambda X: np.column_stack([X, X[:, 0] + 3 * X[:, 1]]),
    ],
    ids=["interpolated", "then referenced", "linked mastoids", "copy and constant", "sum"],
)
def test_other_dependences_add_no_sources(derive):
    assert counts(map(derive, tall(10))) == {3}


@pytest.mark.parametrize(
    ("others", "mixing"),
    [
        (["uniform"], [[1, 0.5], [0.3, 1]]),
        # One source and noise unmix the uniform too, but that noise would blur its edges.
        (["uniform"], [[1, 0], [0, 2]]),
        (["uniform", "laplace"], None),
        (["uniform", "laplace", "gamma4", "bimodal"], None),
    ],
)
def test_a_gaussian_source_is_not_taken_for_noise(others, mixing):
    tables = (bica.simulate(["gaussian", *others], mixing=mixing, random_state=x).X for x in SEEDS)
    assert counts(tables) == {1 + len(others)}


@pytest.mark.parametrize("mixing", [[[1], [0.7]], [[3], [0.1]]])
def test_noise_is_not_taken_for_a_gaussian_source(mixing):
    tables = (bica.simulate(["uniform"], mixing=mixing, noise=0.3, random_state=x).X for x in SEEDS)
    assert counts(tables) == {1}


def test_slow_waves_are_counted_on_all_their_rows():
    t = np.linspace(0, 8, 2000)
    waves = np.column_stack([np.sin(2 * t), np.sign(np.sin(3 * t)), sawtooth(2 * np.pi * t)])
    for seed in SEEDS:
        sources = waves + 0.2 * np.random.default_rng(seed).normal(size=waves.shape)
        model = bica.build_model(
            sources @ [[1, 0.5, 1.5], [1, 2, 1], [1, 1, 2]], "auto", random_state=0
        )
        assert len(model.coords["source"]) == 3


def test_no_count_below_the_least_is_tried():
    fitter = fitter_for(tall(8)[0])
    evidence = source_evidence(fitter, least=5)
    assert min(evidence) == 5 == max(evidence, key=evidence.get)
    fitter.pilot = None  # with one count left, there is nothing to fit
    assert source_evidence(fitter, least=8) == {8: 0.0}


def test_factors_recover_each_sensors_noise_through_a_reference():
    paths, noise = average_reference(np.eye(10))[:, :9], np.linspace(0.5, 1.5, 10)
    loadings = np.array([np.cos(np.arange(10)), np.sin(np.arange(10))]) @ paths
    covariance = loadings.T @ loadings + paths.T * noise @ paths
    for maps in (None, loadings):
        fit = fit_factors(covariance, 2, np.arange(10), paths, maps)
        np.testing.assert_allclose(fit.noise_variance, noise, rtol=0.02)
        assert fit.deviance == pytest.approx(np.linalg.slogdet(covariance).logabsdet + 9, abs=1e-4)
