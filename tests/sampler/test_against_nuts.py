"""The noisy model's sampler as a step method, and two of benchmarks/against_nuts.py's checks."""

import against_nuts
import pymc as pm
import pytest
from monte_carlo import QUIET, assert_same_means

import bica
from bica.sampler.step import ICAStep

pytestmark = against_nuts.pytestmark


def test_agrees_with_nuts_on_appendix_g():
    against_nuts.test_agrees_with_nuts_on_the_appendices("normal")


def test_clipped_and_rounded_cells_agree_with_their_likelihood():
    against_nuts.test_clipped_and_rounded_cells_agree_with_their_likelihood("channel")


def test_step_method_gives_the_same_posterior_and_consistent_sources():
    X = bica.simulate("tall", rows=100, random_state=0).X
    with bica.build_model(X, 3, lags=0, noise="shared", random_state=0):
        stepped = pm.sample(500, tune=0, step=ICAStep(), **QUIET)["posterior"]
        sampled = bica.sample(draws=500, random_state=0, progressbar=False)["posterior"]
    names = ("sigma", "mean")
    assert_same_means(
        *({x: posterior[x].to_numpy() for x in names} for posterior in (stepped, sampled))
    )
    S, A, mean, sigma = (stepped[x].to_numpy() for x in ("S", "A", "mean", "sigma"))
    residuals = (X - mean[:, :, None] - S @ A) / sigma[:, :, None, None]
    assert residuals.std() == pytest.approx(1, abs=0.01)
