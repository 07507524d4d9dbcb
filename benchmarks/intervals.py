"""Coverage of 90% intervals, and accuracy, on sources that do not come from the prior.

    python benchmarks/intervals.py [--runs 100] [--amica-runs 0] [--max-draws N] [CASE ...]

Every fit has default settings, unless --max-draws lowers the budget.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from peers import run_amica
from picard import Picard
from sklearn.decomposition import FastICA

import bica
from bica.studies.metrics import matched

MIXED = ["laplace", "gamma4", "uniform", "bimodal"]
CASES = {
    "thesis": dict(case="thesis"),
    "thesis-lu": dict(case="thesis", prior="lu"),
    "thesis-noisy": dict(case="thesis", noise=0.5),
    "oblique": dict(case="oblique"),
    "tall": dict(case="tall"),
    "II(b)": dict(case="II(b)"),
    "200-rows": dict(case="thesis", rows=200, noise=0.2),
    "20000-rows": dict(case="thesis", rows=20_000, noise=0.2),
    "heavy-tailed": dict(
        case=["bach-jordan-a", "bach-jordan-d"], mixing=[[1, 0.3], [-0.2, 1]], noise=0.2
    ),
    "bounded": dict(case=["uniform", "uniform"], mixing=[[1, 0.3], [-0.2, 1]], noise=0.0),
    "ill-conditioned": dict(case=["gamma4", "trimodal"], mixing=[[1, 0.95], [0.95, 1]], noise=0.02),
    "8-sources": dict(case=2 * MIXED, mixing=np.eye(8) + 0.2, rows=2000, noise=0.1),
}


def within(draws, truth):
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
    return (lower <= truth) & (truth <= upper)


def direction(A):
    return A / np.linalg.norm(A, axis=-1, keepdims=True)


def mixing_covered(fit, mixing, part=np.asarray):
    order, signs = matched(fit.mixing_, mixing)
    draws = fit.idata_["posterior"]["A"].to_numpy()[:, :, order] * signs[:, None]
    return within(part(draws), part(mixing.T))


def one_run(seed, with_amica, max_draws, prior="normal", **recipe):
    warnings.simplefilter("ignore")
    data = bica.simulate(**recipe, random_state=seed)
    m, start = data.mixing.shape[1], time.process_time()
    options = dict(prior=prior, max_draws=max_draws, n_jobs=1, progressbar=False)
    fit = bica.BICA(m, random_state=seed, **options).fit(data.X)
    result = {"seconds": time.process_time() - start, "converged": fit.converged_}
    result["divergences"] = int(fit.idata_["sample_stats"]["diverging"].sum())
    result["A"] = mixing_covered(fit, data.mixing).ravel()
    result["direction"] = mixing_covered(fit, data.mixing, direction).ravel()
    result["doubted"] = not fit.identified_.all() or fit.assumptions_["matters"].any()
    result["verdicts"] = [x for x in fit.verdicts_["verdict"] if x != "identified"]
    result["bounded"] = fit.summary().noise["only_upper_bound"].mean()
    result["thesis"] = not fit.lags_ and fit.noise_ != "none"
    if data.noise:
        order, signs = matched(fit.mixing_, data.mixing)
        lower, upper = (end[:, order] for end in fit.source_interval(data.X[:200]))
        truth = data.sources[:200] * signs
        result["sources"] = ((lower <= truth) & (truth <= upper)).mean(axis=0)
    if data.noise and fit.noise_ != "none":
        result["sigma"] = within(fit.idata_["posterior"]["sigma"].to_numpy(), data.noise).mean()
    mixings = {
        "BICA": fit.mixing_,
        "FastICA": FastICA(m, random_state=0).fit(data.X).mixing_,
        "Picard": Picard(m, ortho=False, extended=True, random_state=0).fit(data.X).mixing_,
    }
    if with_amica:
        mixings["AMICA"] = run_amica(data.X, m)[0]
    return result | {name: bica.amari_error(x, data.mixing) for name, x in mixings.items()}


def report(name, runs):
    text = [f"{name}: {len(runs)} runs, {runs['converged'].sum()} converged"]
    text.append(
        f"{runs['divergences'].sum()} divergences, median {runs['seconds'].median():.1f} CPU s"
    )
    for part in runs.columns.intersection(["A", "direction", "sources"]):
        entries = np.mean(runs[part].tolist(), axis=0)
        text.append(f"{part} {entries.mean():.3f} (least {entries.min():.2f})")
    if "sigma" in runs:
        text.append(f"sigma {runs['sigma'].mean():.2f}")
    text.append(f"{runs['thesis'].sum()} with noise and no lags")
    text.append(
        f"{runs['doubted'].sum()} lost a verdict or raised an alarm {runs['verdicts'].sum()}"
    )
    text.append(f"only bounded {runs['bounded'].mean():.2f}")
    errors = runs[runs.columns.intersection(["BICA", "FastICA", "Picard", "AMICA"])]
    text.append("Amari " + " ".join(f"{k} {v:.4f}" for k, v in errors.median().items()))
    if "AMICA" in errors:
        text.append(f"BICA on AMICA's runs {errors.dropna()['BICA'].median():.4f}")
    print("; ".join(text), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES])
    for flag, default in dict(runs=100, amica_runs=0, max_draws=None, seed=1000, jobs=-1).items():
        parser.add_argument(f"--{flag.replace('_', '-')}", type=int, default=default)
    arguments = parser.parse_args()
    for name in arguments.cases:
        jobs = (
            delayed(one_run)(
                arguments.seed + run, run < arguments.amica_runs, arguments.max_draws, **CASES[name]
            )
            for run in range(arguments.runs)
        )
        report(name, pd.DataFrame(Parallel(arguments.jobs)(jobs)))
