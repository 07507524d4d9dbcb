"""The noisy model's kernels against enumeration, the PyMC model and finite differences."""

import enumeration
import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import bica
from bica.likelihood.noisy.problem import NoisyProblem
from bica.likelihood.noisy.tiles import no_rows
from bica.model.mixtures import derived_variables
from bica.sampler.noisy.chain import NoisyChain
from bica.sampler.noisy.moves import evaluate_batch

SETTINGS = {
    "square": (dict(case="oblique"), {"noise": "shared"}),
    "tall, LU": (
        dict(case=["gamma4", "bimodal"], channels=4, noise=[0.2, 0.5, 0.3, 0.9]),
        {"prior": "lu", "noise": "channel"},
    ),
    "blocks": (dict(case="oblique"), {"blocks": 3, "noise": "shared", "mixing_mean": (0.2, 0)}),
    "restricted, covariates": (
        dict(case=["gamma4", "bimodal"], mixing=[[1, 0], [0.5, 1], [0.2, -1]], noise=0.4),
        {
            "restrictions": [["+", 0], [None, "+"], [None, None]],
            "covariates": np.random.default_rng(0).normal(3, 2, (60, 2)),
            "noise": "channel",
        },
    ),
    "thesis": (dict(case="thesis", noise=0.4), {"standardize": False, "noise_variance": (2, 1)}),
}


def warmed_chain(name, rows=60, **options):
    recipe, settings = SETTINGS[name]
    X = bica.simulate(**recipe, rows=rows, random_state=0).X
    model = bica.build_model(X, 2, lags=0, random_state=0, **settings, **options)
    chain = NoisyChain(NoisyProblem(model), np.random.default_rng(0))
    list(chain.warm_up(40))
    return X, chain


def parameters_here(chain):
    """The model's variables at the chain's position: a sweep of no steps moves only u."""
    draw = chain.sweep(1, chain.tuning._replace(max_steps=0)).draws[0]
    parameters = chain.problem.parameters(draw)
    return parameters | derived_variables(chain.problem.spec, parameters)


def log_prior(chain):
    """The log density with no rows."""
    given = chain.target, no_rows(chain.rows, 1), chain.evaluator
    return evaluate_batch(chain.position[None], *given)[0][0]


def exact_log_likelihood(chain, X, drawn):
    total = 0.0
    if "coefficients" in drawn:
        X = X - chain.problem.spec.rows.covariates @ drawn["coefficients"]
    for block in range(chain.problem.block.max() + 1):
        names = ("theta", "knots", "bandwidth")
        mixture = [
            drawn[f"block_{x}"][block] if "block_theta" in drawn else drawn[x] for x in names
        ]
        sigma = np.broadcast_to(drawn["sigma"], X.shape[1])
        posterior = enumeration.as_posterior(drawn["A"], drawn["mean"], sigma, *mixture)
        total += enumeration.log_likelihood(posterior, X[chain.problem.block == block]).sum()
    return total


@pytest.mark.parametrize("name", SETTINGS)
def test_likelihood_equals_enumeration(name):
    X, chain = warmed_chain(name, knots=6)
    drawn, rng, rows = parameters_here(chain), np.random.default_rng(1), chain.rows
    gather, samples = chain.layout, []
    rows.guide_variance[:] *= 4  # any guide is exact, and a wide one keeps the weights bounded
    error = np.inf
    while error > 0.08 and len(samples) < 200_000:
        for _ in range(2000 + len(samples)):
            rows.tiles[gather.tile, -2:, gather.within] = rng.standard_normal((len(X), 2))
            value = chain.evaluate()[0]
            samples.append(rows.log_weights[gather.tile, gather.within].copy())
        means = logsumexp(samples, axis=0, b=1 / len(samples))
        error = np.sqrt(np.exp(samples - means).var(axis=0).sum() / len(samples))
    outside = (
        value
        - samples[-1].sum()
        - log_prior(chain)
        - len(X) * np.log(chain.problem.pilot.scale).sum()
    )
    assert error < 0.1
    assert abs(outside + means.sum() - exact_log_likelihood(chain, X, drawn)) < 4 * error + 0.01


@pytest.mark.parametrize("case", ["thesis", ["bach-jordan-a", "uniform"]])
def test_tables_change_the_log_likelihood_by_little(case):
    """With no noise the likelihood is a change of variables, and the rest is the tables' error.

    It grows as smoothing falls, so the draws include those with least. A last point has none at
    all, however far from the posterior that is.
    """
    X = bica.simulate(case, rows=5000, noise=0, random_state=0).X
    model = bica.build_model(X, lags=0, noise="shared", random_state=0)
    chain = NoisyChain(NoisyProblem(model), np.random.default_rng(0))
    list(chain.warm_up(60))
    sweeps, errors = chain.sweep(50), []
    sharpest = chain.problem.parameters(sweeps.draws)["smoothing"].argmin(axis=0)
    for at, position in enumerate(sweeps.positions[[*sharpest, 9, 29, 49, 49]]):
        chain.position = position
        position[chain.problem.index["s"]] = 1e-9
        if at == 5:
            chain.problem.set_smoothing(position, 1e-8, chain.target.wall_width)
        drawn = parameters_here(chain)
        chain.rows.tiles[:, -2:] = 0
        value = (
            chain.evaluate()[0]
            - log_prior(chain)
            - len(X) * np.log(chain.problem.pilot.scale).sum()
        )
        S = (X - drawn["mean"]) @ np.linalg.inv(drawn["A"])
        kernels = stats.norm.logpdf(S[:, :, None], drawn["knots"], drawn["bandwidth"])
        exact = logsumexp(kernels, axis=2, b=drawn["theta"]).sum()
        errors.append(value - exact + len(X) * np.linalg.slogdet(drawn["A"]).logabsdet)
    assert np.ptp([0, *errors[:5]]) < 0.1
    assert abs(errors[5]) < 0.3


@pytest.mark.parametrize("name", SETTINGS)
def test_gradient_matches_differences(name):
    _, chain = warmed_chain(name)
    start, gradient = chain.position.copy(), chain.evaluate()[1]
    rng = np.random.default_rng(2)
    for part, index in chain.problem.index.items():
        nudge = np.zeros_like(start)
        nudge[index] = 1e-3 * rng.standard_normal(index.shape)
        nudge[index] *= np.minimum(3 * start[index], 1) if part in "rs" else 1
        normals, lower, upper = chain.walls
        held, first = normals[lower == upper], nudge[: normals.shape[1]]
        first -= np.linalg.pinv(held) @ held @ first  # a zero stays zero
        values = []
        for sign in (1, -1):
            chain.position = start + sign * nudge
            values.append(chain.evaluate()[0])
        assert (values[0] - values[1]) / 2 == pytest.approx(gradient @ nudge, rel=0.02, abs=1e-4)


def test_frame_in_the_kernel_equals_the_models():
    _, chain = warmed_chain("tall, LU")
    model = chain.problem.model
    drawn, with_frame = parameters_here(chain), log_prior(chain)
    chain.target = chain.target._replace(frame_precision=0.0)
    given_values = {v: drawn[v.name] for v in model.free_RVs if v.name != "S"}
    ties, sd = model["frame"].owner.inputs[-2:]
    expected = -0.5 * ((ties / sd) ** 2).sum()
    value = expected.eval(given_values, mode="FAST_COMPILE", on_unused_input="ignore")
    assert with_frame - log_prior(chain) == pytest.approx(value, rel=1e-6)
