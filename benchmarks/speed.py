"""The tuned sampler beside plain PyMC. Needs the `benchmark` extra and a quiet machine.

python benchmarks/speed.py [pymc] [six] [scaling] [startup]
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from peers import timed_fit
from threadpoolctl import threadpool_limits

import bica
from bica.sampler.run import new_chain, read_model

SEED = 31_415


def plain_pymc(data, case):
    """The best plain PyMC model found: labels summed out, and S = (X - sigma U) A^-1 with U
    standard normal. It has the thesis's 21 knots, and is started at the truth."""
    X, (n, m) = data.X, data.mixing.shape
    if case == "thesis":
        sources, truth, ends = data.sources * data.source_sd, data.raw_mixing.T, [(-2, 2), (-4, 4)]
    else:
        sources, truth = data.sources, data.mixing.T
        ends = zip(sources.min(axis=0), sources.max(axis=0), strict=True)
    knots = np.array([np.linspace(*end, 21) for end in ends])
    bandwidth = 2 * (knots[:, 1:2] - knots[:, :1]) / 3
    with pm.Model() as model:
        A = pm.Normal("A", 0, pt.sqrt(pm.InverseGamma("variance_a", 2, 3)), shape=(m, n))
        variance = pm.InverseGamma("variance", 2, 0.005)
        sigma = pm.Deterministic("sigma", pt.sqrt(variance))
        theta = pm.Dirichlet("theta", np.ones(knots.shape))
        U = pm.Normal("U", shape=(len(X), m))
        if n == m:
            S, volume = (X - sigma * U) @ pt.linalg.inv(A), pt.log(pt.abs(pt.linalg.det(A)))
        else:
            root = pt.linalg.cholesky(A @ A.T)
            inverse = pt.linalg.inv(root)
            y = X @ A.T @ inverse.T @ inverse
            S, volume = y - sigma * U @ inverse, pt.log(pt.diagonal(root)).sum()
            squares = ((X - y @ A) ** 2).sum()
            pm.Potential("residual", -len(X) * (n - m) * pt.log(sigma) - squares / (2 * variance))
        kernels = pt.exp(-0.5 * ((S[:, :, None] - knots) / bandwidth) ** 2)
        pm.Potential("sources", pt.log((theta * kernels).sum(axis=2)).sum() - len(X) * volume)
    model.set_initval(A, truth)
    model.set_initval(variance, data.noise**2)
    return model


def least_ess(posterior):
    """The smaller bulk ESS of the rows' directions and the noise sd."""
    A = posterior["A"].to_numpy()
    quantities = {"direction": A / np.linalg.norm(A, axis=-1, keepdims=True)}
    quantities["sigma"] = posterior["sigma"].to_numpy().reshape(*A.shape[:2], 1, -1)
    dataset = xr.Dataset(
        {k: (("chain", "draw", f"{k}_1", f"{k}_2"), v) for k, v in quantities.items()}
    )
    return min(float(ess.min()) for ess in az.ess(dataset).values())


def sample_plain(model):
    """The posterior, and the CPU seconds of sampling alone."""
    import nutpie

    compiled = nutpie.compile_pymc_model(model, jitter_rvs=set(), var_names=["A", "sigma"])
    start = time.process_time()
    trace = nutpie.sample(compiled, chains=2, tune=250, draws=750, seed=SEED, progress_bar=False)
    return trace["posterior"], time.process_time() - start


def laplace_prior(name, shape):
    return pm.Laplace(name, 0, 1, shape=shape)


def rates(case, seed):
    """Effective draws for each CPU second: of nutpie's sampling alone, and of whole fits (pilot,
    model, warm-up and diagnostics). The prior on A makes no difference to plain PyMC's speed."""
    data = bica.simulate(case, random_state=seed)
    posterior, seconds = sample_plain(plain_pymc(data, case))
    plain, rows = least_ess(posterior) / seconds, []
    for prior in ["normal", laplace_prior][: 1 + (case == "thesis")]:
        for noise in ("shared", "auto"):  # the first is plain PyMC's model
            options = dict(prior=prior, noise=noise, random_state=seed, progressbar=False)
            estimator = bica.BICA(data.mixing.shape[1], **options)
            estimator.set_params(draws=1, tune=0).fit(data.X)  # loads the compiled code
            fit, seconds = timed_fit(estimator.set_params(draws=None, tune=None), data.X)
            rate = least_ess(fit.idata_["posterior"]) / seconds
            row = {"case": case + ", own prior" * callable(prior), "noise": noise, "plain": plain}
            rows.append(row | {"bica": rate, "ratio": rate / plain, "CPU s": seconds})
            print(seed, rows[-1], flush=True)
    return pd.DataFrame(rows)


def against_pymc():
    cases, seeds = ("thesis", "oblique", "tall"), range(SEED, SEED + 5)
    table = pd.concat(rates(case, seed) for seed in seeds for case in cases)
    print("Medians", table.groupby(["case", "noise"]).median().round(2).to_string(), sep="\n")


def six_noisy_sources():
    for seed in range(SEED, SEED + 3):
        laws, mixing = 2 * ["laplace", "gamma4", "uniform"], np.eye(6) + 0.2
        data = bica.simulate(laws, mixing=mixing, rows=2000, noise=0.3, random_state=seed)
        fit, seconds = timed_fit(bica.BICA(random_state=seed, progressbar=False), data.X)
        ess = {name: float(x.min()) for name, x in fit.convergence_.ess.items()}
        print(f"{seconds:.0f} CPU s, least ESS {ess}.", fit.summary().verdict[1], flush=True)


def scaling():
    import tracemalloc

    sources = ["laplace", "gamma4", "uniform", "bimodal"]
    for rows in (2000, 20_000, 200_000):
        X = bica.simulate(
            sources, mixing=np.eye(4) + 0.3, rows=rows, noise=0.1, random_state=SEED
        ).X
        model = bica.build_model(X, random_state=0)
        with threadpool_limits(1):
            list(new_chain(read_model(model), np.random.default_rng(0), 0).warm_up(0))
            tracemalloc.start()
            chain = new_chain(read_model(model), np.random.default_rng(0), 0)
            list(chain.warm_up(80))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            start = time.process_time()
            n_steps = chain.sweep(40).statistics[:, 5].mean()
            seconds = (time.process_time() - start) / 40
        print(
            f"{rows:7} rows: {1e3 * seconds:.2f} ms a sweep of {n_steps:.0f} n_steps, "
            f"{peak / 1e6:.1f} MB"
        )
    for label, data in [
        ("thesis", bica.simulate(random_state=SEED)),
        ("4 x 10,000", bica.simulate(sources, rows=10_000, noise=0.1, random_state=SEED)),
    ]:
        model, walls = bica.build_model(data.X, random_state=0), []
        for n_jobs in (1, 2):
            start = time.perf_counter()
            bica.sample(model, draws=500, n_jobs=n_jobs, random_state=0, progressbar=False)
            walls.append(time.perf_counter() - start)
        print(
            f"{label}: {walls[0]:.2f} s on one core, {walls[0] / walls[1]:.2f} times faster on two"
        )


def startup():
    with tempfile.TemporaryDirectory() as cache:
        for label in ("first run", "cached", "cached"):
            start = time.perf_counter()
            command = [sys.executable, "-m", "bica", "demo"]
            subprocess.run(
                command,
                env=os.environ | {"NUMBA_CACHE_DIR": cache},
                check=True,
                capture_output=True,
            )
            print(f"bica demo, {label}: {time.perf_counter() - start:.1f} s")


PARTS = {"pymc": against_pymc, "six": six_noisy_sources, "scaling": scaling, "startup": startup}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
