"""Is the sampler exact? A joint-distribution test and simulation-based calibration.

    python benchmarks/calibration.py [replications of the calibration] [draws in each]

Both draw parameters and data from the PyMC model itself, with its pilot, knots, scales and pivots
fixed beforehand. Each is then repeated with a bug planted in the sampler's copy of the model.
"""

import sys

import numpy as np
import pymc as pm
from scipy import stats

from bica.model.build import Findings, with_record
from bica.model.graph import Table, assemble
from bica.model.pilot import Pilot
from bica.model.settings import Hyperparameters
from bica.sampler.builtin import SCALAR_SETTINGS
from bica.sampler.chain import Chain
from bica.sampler.curvature import mass_matrix
from bica.sampler.imputation import fit_cells
from bica.sampler.problem import Problem
from bica.sampler.rows import update_cross
from bica.sampler.target import raw_parameters

SETTINGS = {
    "normal": {"prior": "normal"},
    "lu": {"prior": "lu"},
    "tall, noise by channel": {"prior": "normal", "channels": 4},
    "tall, missing cells": {"prior": "lu", "channels": 3, "missing": 0.25},
}


def wrong_dirichlet(target):
    return target._replace(densities=target.densities._replace(concentration=1.0))


def wrong_prior_scale(target):
    """Divides A by half of its scale, in the Normal and the LU prior alike."""
    constants = target.constants.copy()
    constants[SCALAR_SETTINGS:][: len(target.scale)] /= 2
    return target._replace(constants=constants)


def wrong_noise(target):
    """Adds a variance that the model does not have."""
    return target._replace(noise_floor=target.noise_floor + 0.25)


BUGS = (wrong_dirichlet, wrong_prior_scale, wrong_noise)


class World:
    """A small model with fixed constants, and the sampler's view of data drawn from it."""

    def __init__(self, rows, prior, channels=2, missing=0.0, bug=None):
        rng = np.random.default_rng(0)
        mixing = np.array([[0.6, 1.0, -0.5, 0.3], [1.0, -0.4, 0.7, 0.5]])[:, :channels]
        ones = np.ones(channels)
        pilot = Pilot(0 * ones, ones, mixing, np.linalg.pinv(mixing).T, 0.3 * ones)
        complete = rng.standard_normal((rows, channels))
        self.seen = rng.random(complete.shape) >= missing
        self.seen[~self.seen.any(axis=1), 0] = True
        table = Table(
            np.where(self.seen, complete, np.nan),
            complete,
            np.arange(rows),
            range(channels),
            np.zeros(rows, int),
        )
        hyper = Hyperparameters(knots=np.linspace(-2, 2, 6))
        groups = np.arange(channels) * (channels > 2)
        model = assemble(table, pilot, groups, prior, hyper)
        self.model = with_record(model, Findings(), prior, hyper)
        self.problem = Problem(self.model)
        if bug:
            self.problem.target = bug(self.problem.target)

    def draws(self, count, seed):
        variables = [*self.model.basic_RVs]
        values = pm.draw(variables, count, random_seed=seed, mode="FAST_COMPILE")
        return [
            {v.name: x[at] for v, x in zip(variables, values, strict=True)} for at in range(count)
        ]

    def chain(self, draw, rng):
        """A chain at the drawn parameters, given the drawn data."""
        problem = self.problem
        draw["smoothing"] = np.maximum(draw["smoothing"], 1e-12)
        X = rng.normal(draw["mean"] + draw["S"] @ draw["A"], draw["sigma"])
        X[self.seen] = draw["X"].ravel()
        draw["complete"] = X
        problem.pilot_rows = (X @ problem.inverse_basis).astype(np.float32)
        problem.target = problem.target._replace(frame=draw["frame"])
        problem.start = [draw[variable.name] for variable in problem.core]
        if "mu_a" in draw:
            problem.prior.start[:] = np.log(draw["variance_a"]), draw["mu_a"]
        return Chain(problem, rng)


def quantities(draw):
    """Test functions of the parameters, along any leading axes."""
    A, theta = draw["A"], draw["theta"]
    sigma = draw["sigma"] if draw["sigma"].ndim == A.ndim - 2 else draw["sigma"][..., 0]
    return {
        "A[0, 0]": A[..., 0, 0],
        "A[1, 0]": A[..., 1, 0],
        "size of A": np.log((A**2).sum(axis=(-1, -2))),
        "det": np.linalg.slogdet(A @ A.swapaxes(-1, -2)).logabsdet,
        "sigma": sigma,
        "mean": draw["mean"][..., 1],
        "smoothing": draw["smoothing"][..., 0] ** 0.5,
        "spread of theta": -np.log(np.sort(theta)[..., -2].mean(axis=-1) + 1e-4),
    }


def exact_latents(chain, draw, rng):
    """Set u to a draw from its law given the sources and the data."""
    rows, problem = chain.rows, chain.problem
    raw, _, psi = raw_parameters(chain.position, chain.target)
    B, offset = raw[:-1], raw[-1]
    noise = draw["complete"] - draw["mean"] - draw["S"] @ draw["A"]
    sources = (draw["complete"] - noise - offset) @ np.linalg.pinv(B)
    rows.tiles[:, -len(B) :] = 0
    chain.evaluate()
    gain = (B / psi).T * rows.moved
    covariance = np.diag(rows.moved) - rows.moved[:, None] * B @ gain
    v = (
        sources
        + noise @ gain
        + rng.standard_normal(sources.shape) @ np.linalg.cholesky(covariance).T
    )
    centre = chain.layout.gather(rows.tiles[:, -2 * len(B) : -len(B)] + rows.shifts)
    rows.tiles[0, -len(B) :, : problem.count] = np.linalg.solve(rows.L[0].T, (v - centre).T)


def joint_test(replications, seed, **setting):
    """z-scores of each quantity's mean change when (parameters, data, u), drawn from their joint
    law, go through a few sweeps. An exact sampler keeps that law, mixing well or not."""
    world, rng = World(6, **setting), np.random.default_rng(seed)
    changes = []
    for draw in world.draws(replications, seed):
        chain = world.chain(draw, rng)
        size = len(chain.blocks[0][0])
        chain.mass = mass_matrix(world.problem, chain.blocks, [30 * np.eye(size)[None] + 3])
        chain.rows.guide_variance[:] = 0.7
        if gaps := world.problem.gaps:  # proposals must not depend on the starting parameters
            basis = chain.target.basis
            stand_in = np.zeros(len(basis)), basis[:2].T @ basis[:2] + np.eye(len(basis))
            chain.cells = fit_cells(gaps, chain.layout, chain.rows, basis, *stand_in)
            chain.rows.tiles[:, -4:-2] = 0
            update_cross(chain.rows)
        exact_latents(chain, draw, rng)
        pace = chain.pace._replace(steps=np.array([0.15, 0.8]), duration=3.0, turn=0.7, kick=0.4)
        after = world.problem.parameters(chain.sweep(8, pace).draws[-1])
        before, after = quantities(draw), quantities(after)
        changes.append([after[name] - before[name] for name in before])
    return dict(zip(before, np.mean(changes, axis=0) / stats.sem(changes), strict=True))


def calibration(replications, seed, draws=300, **setting):
    """p-values of the uniformity of the truth's rank among posterior draws, warm-up included."""
    world, rng = World(30, **setting), np.random.default_rng(seed)
    ranks, kept = [], 9
    for draw in world.draws(replications, seed):
        chain = world.chain(draw, rng)
        list(chain.warm_up(100))
        sampled = world.problem.parameters(chain.sweep(draws).draws[:: -(draws // kept)][:kept])
        truth, sampled = quantities(draw), quantities(sampled)
        ranks.append([np.sum(sampled[name] < truth[name]) for name in truth])
    # Linear and quadratic contrasts: a bias tilts the histogram, and a wrong width bends it.
    contrasts = np.linalg.qr(np.vander(np.arange(kept + 1), 3, increasing=True)).Q[:, 1:]
    squares = (contrasts[np.array(ranks)].sum(axis=0) ** 2).sum(axis=-1) * (kept + 1) / replications
    return dict(zip(truth, stats.chi2.sf(squares, 2), strict=True))


def main(replications=240, draws=300):
    print(f"{'setting':24}{'planted bug':19}{'largest |z|':>12}{'least p':>10}")
    for name, setting in SETTINGS.items():
        for bug in (None, *BUGS) if name in ("normal", "lu") else (None,):
            count = replications // 3 if bug else replications
            z = joint_test(10 * count, 2027, bug=bug, **setting)
            p = calibration(count, 2027, draws, bug=bug, **setting)
            label = bug.__name__ if bug else "none"
            print(f"{name:24}{label:19}{max(map(abs, z.values())):12.1f}{min(p.values()):10.1g}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
