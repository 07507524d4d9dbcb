"""The tuned sampler beside plain PyMC and AMICA. Needs the `benchmark` extra and a quiet machine.

python benchmarks/speed.py [pymc] [eeg] [scaling] [startup]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from peers import run_amica, timed_fit
from picard import Picard
from threadpoolctl import threadpool_limits

import bica
from bica.sampler.run import new_chain, read_model

SEED = 2027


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
    """The posterior, and the CPU and wall seconds of sampling alone."""
    import nutpie

    compiled = nutpie.compile_pymc_model(model, jitter_rvs=set(), var_names=["A", "sigma"])
    cpu, wall = time.process_time(), time.perf_counter()
    trace = nutpie.sample(compiled, chains=2, tune=500, draws=1500, seed=SEED, progress_bar=False)
    return trace["posterior"], time.process_time() - cpu, time.perf_counter() - wall


def laplace_prior(name, shape):
    return pm.Laplace(name, 0, 1, shape=shape)


def against_pymc():
    """A whole default fit (pilot, model, warm-up, diagnostics) against nutpie's sampling alone."""
    print("case                 plain ESS  CPU s  wall s  ESS/s |  bica ESS  CPU s  ESS/s |  ratio")
    cases = [("thesis", None), ("thesis", laplace_prior), ("oblique", None), ("tall", None)]
    for case, prior in cases:
        data = bica.simulate(case, random_state=SEED)
        if not prior:  # the prior on A makes no difference to plain PyMC's speed
            posterior, cpu, wall = sample_plain(plain_pymc(data, case))
            ess = least_ess(posterior)
        options = {"prior": prior or "normal", "progressbar": False}
        results = []
        for seed in range(1 + (5 if case == "thesis" else 1)):  # the first run may compile
            estimator = bica.BICA(data.mixing.shape[1], random_state=seed, **options)
            fit, seconds = timed_fit(estimator.set_params(draws=None if seed else 10), data.X)
            results.append([least_ess(fit.idata_["posterior"]), seconds])
        ours, seconds = np.mean(results[1:], axis=0)
        print(
            f"{case + ', own prior' * bool(prior):20}"
            f"{ess:10.0f}{cpu:7.1f}{wall:8.1f}{ess / cpu:7.2f} |"
            f"{ours:10.0f}{seconds:7.2f}{ours / seconds:7.0f} |{ours / seconds / (ess / cpu):7.0f}"
        )


def at_eeg_size():
    """Three data sets, since the length of a default run depends on sigma's luck."""
    bica.BICA(draws=10, tune=10, progressbar=False).fit(bica.simulate("tall").X)  # loads kernels
    for seed in range(SEED, SEED + 3):
        against_amica(bica.simulate("eeg", random_state=seed))


def against_amica(data):
    wall = time.perf_counter()
    fit, seconds = timed_fit(bica.BICA(random_state=0, progressbar=False), data.X)
    wall, peak = time.perf_counter() - wall, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    table = fit.summary().mixing
    print(fit.summary().verdict[1], f"Peak memory {peak / 2**20:.2f} GB; wall {wall:.0f} s.")
    print(
        f"A: least ESS {table['ess'].min():.0f}, "
        f"{(table['r_hat'] <= 1.05).mean():.1%} R-hat <= 1.05"
    )
    results = {"BICA": (fit.mixing_, seconds), "AMICA": run_amica(data.X)}
    picard = Picard(ortho=False, extended=True, random_state=0)
    for name, estimator in [("MICA", bica.MICA(random_state=0)), ("Picard", picard)]:
        fitted, seconds = timed_fit(estimator, data.X)
        results[name] = fitted.mixing_, seconds
    for name, (mixing, seconds) in results.items():
        print(f"{name:8} Amari {bica.amari_error(mixing, data.mixing):.3f} in {seconds:.1f} CPU s")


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


PARTS = {"pymc": against_pymc, "eeg": at_eeg_size, "scaling": scaling, "startup": startup}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
