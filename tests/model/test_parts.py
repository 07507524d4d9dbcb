"""Each part's kernel against its PyMC term."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from memory_cases import model_of, record
from scipy import stats

import bica
from bica.likelihood.prior import log_prior
from bica.matrices import entry_point
from bica.model import mixing
from bica.model.lu import LULaw
from bica.model.mixtures import block_mixtures, raw_mixtures
from bica.model.restrictions import just_inside
from bica.sampler.run import read_model

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NOISY = dict(lags=0, noise="shared", channels=3)
PARTS = {
    **{f"the {name} prior on A": NOISY | {"prior": name} for name in mixing.PRIORS},
    "a fixed mean of A": NOISY | {"mixing_mean": (0.2, 0), "channel_scale": 2.0},
    "the appendices' noise": NOISY | {"standardize": False, "noise_variance": (2, 1)},
    "noise by channel": NOISY | {"noise": "channel"},
    "blocks": NOISY | {"blocks": 3},
    "covariates": NOISY | {"covariates": np.sin(np.arange(90))},
    "restrictions": NOISY | {"restrictions": [["+", 0], [None, "-"], ["-", "+"]]},
    "memory": {},
    "memory and blocks": {"blocks": 2, "prior": "lu"},
}


@entry_point
def kernel_prior(others, hyper, priors, functions):
    return log_prior((others,), hyper, priors, functions)


@entry_point
def kernel_mixtures(densities, weights, smoothing, by_block):
    return block_mixtures(densities, weights, smoothing, by_block)


def assert_prior_is_the_models(model):
    """At a few points, in value and in slope. The weights' own prior is checked by calibration."""
    problem, rng = read_model(model), np.random.default_rng(0)
    split, logged = problem.priors.at.blocks, problem.priors.logged > 0
    free = [name for name in problem.draw_index if model[name] in model.free_RVs]
    names = [name for name in free if name != "theta"]
    terms = pm.logprob.conditional_logp({model[x]: model[x].type(x) for x in free})
    total = pt.add(*(term.sum() for value, term in terms.items() if value.name in names))
    total += pt.add(
        0,
        *pm.logprob.utils.replace_rvs_by_values(
            model.potentials, rvs_to_values={model[value.name]: value for value in terms}
        ),
    )
    inputs = sorted(terms, key=lambda value: [*problem.draw_index].index(value.name))
    theirs = pm.compile(inputs, total, mode="FAST_COMPILE", on_unused_input="ignore")
    start = np.hstack([*map(np.ravel, problem.initial.values())])[:split]
    start = np.append(start, problem.hyperparameters(problem.initial))

    def ours(x):
        return kernel_prior(x[:split], x[split:], problem.priors, problem.functions)

    differences = []
    for _ in range(4):
        x = start * rng.uniform(0.5, 1.5, len(start)) + 0.05 * rng.random(len(start))
        if model.bounds is not None:
            x[: model.bounds[0].size] = just_inside(x[:6].reshape(2, 3), model.bounds).ravel()
        value, slopes, draw = ours(x)
        jacobian = x[split:][: len(logged)][logged].sum()
        differences.append(value - jacobian - theirs(*map(problem.parameters(draw).get, free)))
        steps = 1e-6 * np.eye(len(x))
        expected = [(ours(x + h)[0] - ours(x - h)[0]) / 2e-6 for h in steps]
        moving = np.array(expected) != 0 if model.bounds is not None else slice(None)
        np.testing.assert_allclose(slopes[moving], np.array(expected)[moving], rtol=1e-5, atol=1e-5)
    assert np.ptp(differences) < 1e-6


@pytest.mark.parametrize("name", PARTS)
def test_each_prior_kernel_equals_its_pymc_term(name):
    assert_prior_is_the_models(model_of(**PARTS[name]))


def test_added_terms_may_use_any_parameter():
    with model_of() as model:
        shift = pm.Normal("shift", model["mean"][0], 2)
        pm.Potential("smooth", -((model["filter"] - shift) ** 2).sum())
    assert read_model(model).added.used == ["mean", "filter"]
    assert_prior_is_the_models(model)


class LaplacePrior(mixing.MixingPrior):
    def __init__(self, A, unit, hyper):
        super().__init__(A, unit, hyper)
        self.constants, self.start = np.zeros(0), {"rate_a": 1.0}

    def add(self, name):
        rate = pm.Exponential("rate_a", 1)
        return pm.Laplace(name, 0, self.unit / rate, dims=("source", "channel"))

    @staticmethod
    def kernel(B, own, constants, d_B, d_own):
        d_B[:], d_own[0] = -own[0] * np.sign(B), B.size / own[0] - np.abs(B).sum() - 1
        return B.size * np.log(own[0]) - own[0] * (np.abs(B).sum() + 1)


def test_a_new_built_in_prior_is_one_class_and_its_name(monkeypatch, tmp_path):
    monkeypatch.setitem(mixing.PRIORS, "laplace", LaplacePrior)
    assert_prior_is_the_models(model_of(prior="laplace"))
    fit = bica.BICA(prior="laplace", draws=20, tune=20, progressbar=False, random_state=0)
    fit.fit(record()).save(tmp_path / "fit.nc")
    assert "rate_a" in bica.load(tmp_path / "fit.nc").model_.named_vars


def test_the_mixtures_kernel_equals_the_models():
    problem, rng = read_model(model_of(**PARTS["blocks"])), np.random.default_rng(0)
    free = {name: x + 0.3 * rng.random(x.shape) for name, x in problem.initial.items()}
    free["theta"] /= free["theta"].sum(axis=1, keepdims=True)
    weights = np.array([free["theta"], np.log(free["theta"])])
    hyper = problem.hyperparameters(free)
    ours = kernel_mixtures(problem.mixtures, weights, free["smoothing"], hyper)
    found = ours.weights, ours.kernels[:, :, 1], ours.kernels[:, :, 2], ours.location, ours.spread
    for part, expected in zip(found, raw_mixtures(problem.spec, free), strict=True):
        np.testing.assert_allclose(part, expected)


@given(st.integers(1, 4), st.integers(0, 2), st.integers(0, 1000))
def test_lu_density_is_that_of_its_factors(m, extra, seed):
    """p(A) = p(L, U) / |det dA / d(L, U)|, with the Jacobian taken numerically."""
    packed = np.random.default_rng(seed).standard_normal((m, m + extra))

    def product(flat):
        factors = flat.reshape(packed.shape)
        return ((np.tril(factors[:, :m], -1) + np.eye(m)) @ np.triu(factors)).ravel()

    steps = 1e-4 * np.eye(packed.size)
    jacobian = [(product(packed.ravel() + h) - product(packed.ravel() - h)) / 2e-4 for h in steps]
    diagonal = np.eye(*packed.shape, dtype=bool)
    expected = stats.norm(0, 1.5).logpdf(packed[~diagonal]).sum() - np.linalg.slogdet(jacobian)[1]
    expected += (stats.gamma(3, scale=2).logpdf(np.abs(packed[diagonal])) - np.log(2)).sum()
    law = LULaw(np.ones(m + extra), np.arange(m), np.arange(m + extra), 1.5, 3.0, 0.5)
    value = law.logp(pt.constant(product(packed).reshape(packed.shape))).eval(mode="FAST_COMPILE")
    assert value == pytest.approx(expected, rel=1e-5)
