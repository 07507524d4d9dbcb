"""The tuned sampler as a PyMC step method."""

import pymc as pm
import pytest
from monte_carlo import QUIET, assert_same_means

import bica
from bica.sampler.step import ICAStep

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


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
