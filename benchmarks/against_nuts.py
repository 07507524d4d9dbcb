"""The tuned sampler against PyMC's NUTS, on problems small enough for NUTS to mix.

    pytest benchmarks/against_nuts.py

PyTensor compiles each model's gradient, so this takes several minutes.
"""

import numpy as np
import pymc as pm
import pytest
from appendix_g import appendix_g
from appendix_h import appendix_h
from memory_cases import model_of
from monte_carlo import NUTS, QUIET, assert_same_means

import bica
from bica.sampler.step import ICAStep

# These tests judge the draws by their own Monte Carlo error.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def invariants(A, sigma, theta):
    """Quantities that a change of the sources' order or signs leaves alone."""
    A, theta = np.asarray(A), np.asarray(theta)
    return {
        "A'A": A.swapaxes(-1, -2) @ A,
        "det": np.abs(np.linalg.det(A)),
        "sigma": np.asarray(sigma),
        "sigma squared": np.asarray(sigma) ** 2,
        "middle weight": theta[..., 1].sum(axis=-1),
    }


@pytest.mark.parametrize("prior", ["normal", "lu"])
def test_agrees_with_nuts_on_the_appendices(prior):
    X = bica.simulate("oblique", rows=12, noise=0.5, random_state=3).X
    knots, bandwidth = np.tile([-1.0, 0.0, 1.0], (2, 1)), np.full(2, 2 / 3)
    if prior == "normal":
        oracle = appendix_g(X, knots, bandwidth)
    else:
        # The prior is even in each row of A, so fixing the signs loses nothing that is compared.
        oracle = pm.do(appendix_h(X, knots, bandwidth), {"p": np.ones(2, "int64")})
    nuts = pm.sample(1200, tune=400, target_accept=0.95, model=oracle, **NUTS)["posterior"]

    thesis = dict(standardize=False, knots=knots, bandwidth=2 / 3, concentration=1.0, pivot=False)
    thesis |= dict(
        channel_scale=1, noise_variance=(2, 1), mixing_mean=(0, 0), mixing_variance=(2, 3)
    )
    model = bica.build_model(X, prior=prior, lu_sd=2**0.5, lu_diagonal=(3, 0.5), **thesis)
    ours = bica.sample(model, draws=5000, random_state=0, progressbar=False)["posterior"]
    assert_same_means(
        invariants(ours["A_raw"], ours["sigma"], ours["theta"]),
        invariants(nuts["A"], nuts["variance_e"] ** 0.5, nuts["theta"]),
    )


@pytest.mark.parametrize("noise", ["channel", "none"])
def test_clipped_and_rounded_cells_agree_with_their_likelihood(noise):
    """Against NUTS on the PyMC model, which has the intervals' probabilities."""
    X = bica.simulate(["uniform"], mixing=[[1], [0.6]], rows=30, noise=0.5, random_state=0).X
    X[:, 0] = X[:, 0].clip(max=np.sort(X[:, 0])[-8])
    X[:, 1] = np.round(X[:, 1] * 2) / 2 if noise == "channel" else X[:, 1]
    # This prior keeps sigma from zero, where NUTS could not follow S.
    prior = {"noise_variance": (6, 1.5)} if noise == "channel" else {}
    model = bica.build_model(
        X, 1, lags=0, noise=noise, knots=3, bandwidth=0.8, random_state=0, **prior
    )
    assert model.spec.rows.latent.sum() == (38 if noise == "channel" else 8)
    ours = bica.sample(model, draws=3000, random_state=0, progressbar=False)["posterior"]
    nuts = pm.sample(1000, tune=300, target_accept=0.9, model=model, **NUTS)["posterior"]
    names = [name for name in ("A", "mean", "sigma") if name in ours]
    assert_same_means(*({x: np.abs(draws[x].to_numpy()) for x in names} for draws in (ours, nuts)))


WITH_MEMORY = {
    "no noise": dict(channels=3, gaps=True),
    # This prior keeps sigma from zero, where NUTS could not follow S.
    "noise": dict(channels=3, noise="shared", noise_variance=(6, 1.5)),
}


def memory_invariants(posterior):
    """Quantities that a change of the sources' order or signs leaves alone."""
    A, filters, scale = (posterior[x].to_numpy() for x in ("A", "filter", "innovation_scale"))
    found = {
        "A'A": A.swapaxes(-1, -2) @ A,
        "filters": np.sort(filters[..., 0]),
        "squared filters": (filters**2).sum(axis=(-1, -2)),
        "innovation scale": np.sort(scale),
        "squared weights": (posterior["theta"].to_numpy() ** 2).sum(axis=(-1, -2)),
    }
    return found | {x: posterior[x].to_numpy() for x in ("mean", "sigma") if x in posterior}


@pytest.mark.parametrize("name", WITH_MEMORY)
def test_sampler_and_step_method_agree_with_nuts(name):
    with model_of(rows=60, lags=1, knots=4, bandwidth=0.7, **WITH_MEMORY[name]):
        nuts = pm.sample(2000, tune=400, init="adapt_diag", **NUTS)["posterior"]
        stepped = pm.sample(1500, tune=0, step=ICAStep(), **QUIET)["posterior"]
        ours = bica.sample(draws=3000, n_jobs=1, random_state=0, progressbar=False)["posterior"]
    assert_same_means(memory_invariants(ours), memory_invariants(nuts))
    assert_same_means(memory_invariants(stepped), memory_invariants(nuts))
    latent = "S" if name == "noise" else "gaps"
    for power in (1, 2):
        assert_same_means(*({latent: x[latent].to_numpy() ** power} for x in (stepped, nuts)))
