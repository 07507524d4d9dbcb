"""The kernel of the model with memory, or without noise, against its PyMC model."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from calibration_worlds import Setting
from memory_cases import model_of

from bica.likelihood.widening import widening_for
from bica.model.graph import ICAModel
from bica.model.spec import Departure, Inflation
from bica.sampler.run import _widen_in_place, new_chain, read_model
from bica.sampler.step import unconstrainer


def laplace_prior(name, shape):
    return pm.Laplace(name, 0.1, pm.HalfNormal("spread", 2), shape=shape)


INTERLEAVED = np.arange(90) // 15 % 3
SETTINGS = {
    "square": dict(),
    "no lags, tall, gaps": dict(lags=0, channels=3, gaps=True),
    "tall, LU, gaps, blocks": dict(channels=4, prior="lu", gaps=True, blocks=INTERLEAVED),
    "tall, gaps, covariates": dict(channels=3, gaps=True, covariates=np.sin(np.arange(90))),
    "long, many lags": dict(rows=2300, lags=5, channels=3),
    "noise, square, blocks": dict(noise="shared", blocks=INTERLEAVED, lags=1),
    "noise, tall, LU, gaps": dict(noise="channel", channels=4, prior="lu", gaps=True),
    "noise, tall, user's prior": dict(noise="shared", channels=3, prior=laplace_prior),
}


# These models' constants do not match their rows, so nothing is 0 or 1 merely because they do.
MISMATCHED = {
    "mismatched, no noise": Setting(2, "none", channels=4, missing=0.2, blocks=True),
    "mismatched, noise": Setting(1, channels=3, missing=0.2, blocks=True),
}


@pytest.fixture(params=[*SETTINGS, *MISMATCHED])
def chain(request):
    name, rng = request.param, np.random.default_rng(0)
    if name in MISMATCHED:
        return MISMATCHED[name].world().chain(None, rng, 30)
    chain = new_chain(read_model(model_of(**SETTINGS[name])), rng, 0)
    list(chain.warm_up(30))
    return chain


def parameters_at(chain, position):
    chain.position = position.copy()
    return chain.problem.parameters(chain.sweep(1, chain.tuning._replace(max_steps=0)).draws[0])


def log_totals(chain, position):
    """The log of each source's total of g: the coordinate that its roots have beyond theta."""
    squares, densities = position[chain.problem.index["r"]] ** 2, chain.target.densities
    power = 0.5 / densities.concentration - 1
    return np.log((squares * (squares / (squares + densities.least_root**2)) ** power).sum(axis=1))


def log_jacobian(chain, position):
    """Of the map from a position to the model's parameters and the totals, by differences."""

    def flat(position):
        drawn = parameters_at(chain, position)
        drawn["theta"] = drawn["theta"][:, :-1]
        return np.concatenate([*map(np.ravel, drawn.values()), log_totals(chain, position)])

    steps = 1e-6 * np.eye(len(position))
    return np.linalg.slogdet([flat(position + h) - flat(position - h) for h in steps]).logabsdet


def noise_terms(chain, drawn):
    """From the model's log density of S, to that of the kernel's latents.

    They are the noise in each source, made standard normal, and the missing cells.
    """
    problem, weighted = chain.problem, drawn["A"] / drawn["sigma"]
    volume = -0.5 * problem.count * np.linalg.slogdet(weighted @ weighted.T).logabsdet
    sd = np.broadcast_to(drawn["sigma"], problem.missing.shape)[problem.missing]
    errors = (chain._cells() - (drawn["S"] @ drawn["A"])[problem.missing]) / sd
    return volume - 0.5 * (errors**2).sum() - np.log(sd).sum()


def test_log_density_equals_the_models(chain):
    model, densities = chain.problem.model, chain.target.densities
    logp = model.compile_fn(model.logp(jacobian=False), mode="FAST_COMPILE")
    unconstrain, ours, theirs = unconstrainer(model), [], []
    chain.series.bits[:] += 3  # so few rows get coarse tables, whose error is not the point here
    for _ in range(6):
        position = chain.sweep(5).positions[-1]
        jacobian, drawn = log_jacobian(chain, position), parameters_at(chain, position)
        drawn |= chain.latent_variables(drawn)
        ours.append(chain.evaluate()[0] - 0.5 * (chain.series.latents.astype(float) ** 2).sum())
        totals = log_totals(chain, position)
        shape = densities.concentration * densities.knots.shape[1]
        total = (shape * totals - 0.5 * densities.radial_precision * totals**2).sum() + jacobian
        theirs.append(total + logp(unconstrain(drawn)))
        theirs[-1] += noise_terms(chain, drawn) if chain.noisy else 0
    assert np.ptp(ours) > 1
    assert np.ptp(np.subtract(ours, theirs)) < 0.005  # single precision


def derived_prior(name, shape):
    return pm.Deterministic(name, pm.Normal("z", shape=shape) * pm.LogNormal("spread", 0, 0.3))


DIRECT = {
    "signs": dict(restrictions=[["+", None], [None, None], [None, "+"]], noise="shared"),
    "derived": dict(prior=derived_prior),
}


@pytest.mark.parametrize("name", DIRECT)
def test_the_gradient_in_a_direct_position_matches_differences(name):
    """With covariates, a bias and a widened likelihood."""
    spec = model_of(channels=3, covariates=np.sin(np.arange(90)), **DIRECT[name]).spec
    departures = {"steady level": Departure(np.array([[0.02, 0.01], [0.03, 0.01]]), [])}
    model = ICAModel(replace(spec, findings=replace(spec.findings, departures=departures)))
    chain = new_chain(problem := read_model(model, True), rng := np.random.default_rng(0), 0)
    list(chain.warm_up(30))
    draws, at = chain.sweep(20).draws, problem.priors.at
    inflation = Inflation(np.full((2, 3), 2.0), np.full(3, 2.0), 1.0)
    goal = widening_for(
        draws[:, : at.sigma], draws[:, at.sigma : at.theta], problem.basis, inflation
    )
    _widen_in_place(chain, goal)
    assert goal.excess.any() and problem.of_bias.size
    np.testing.assert_allclose(parameters_at(chain, chain.position)["A"].ravel(), draws[-1, :6])
    start, gradient = chain.position.copy(), chain.evaluate()[1]
    for index in problem.index.values():
        nudge, values = np.zeros_like(start), []
        nudge[index] = 0.02 * chain.variances[index] ** 0.5 * rng.standard_normal(index.shape)
        for sign in (1, -1):
            chain.position = start + sign * nudge
            values.append(chain.evaluate()[0])
        assert (values[0] - values[1]) / 2 == pytest.approx(gradient @ nudge, rel=0.02, abs=2e-4)
