"""Whether "identified" holds when an assumption does not.

    BICA_DATA=FOLDER python benchmarks/honesty.py [--runs 30] [--seed 5000] [CASE ...]

The cases are those of faults.py. Only "sugars" needs BICA_DATA. A fit misleads if a source that it
calls identified is over twice its stated angle, and over 5 degrees, from the truth.
"""

import argparse
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from faults import CASES
from intervals import mixing_covered, within
from joblib import Parallel, delayed
from peers import timed_fit
from picard import Picard
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import FastICA

import bica


def errors(fit, mixing, overcomplete):
    """The degrees between each fitted source and the nearest true one, leaving noise aside.

    With more sources than channels no unmixing can part them, so the maps are compared instead.
    """
    gain = np.abs(fit.components_ @ mixing.T)
    if overcomplete:
        return np.degrees(np.arccos((gain / np.linalg.norm(gain, axis=0)).max(axis=1)))
    return np.degrees(np.arccos((gain.max(axis=1) / np.linalg.norm(gain, axis=1)).clip(max=1)))


def misleads(fit, mixings, overcomplete=False):
    error = np.max([errors(fit, mixing, overcomplete) for mixing in mixings], axis=0)
    return bool((fit.identified_ & (error > 2 * fit.verdicts_["angle"]) & (error > 5)).any())


def identified_covered(fit, case):
    """For each identified source, the share of its true map that its intervals cover."""
    found, draws = [], fit.posterior_["A"].to_numpy()
    for maps in case.mixings:
        maps = maps if case.shared_noise is None else np.vstack([maps, case.shared_noise])
        own, true = linear_sum_assignment(-np.abs(gain := fit.components_ @ maps.T))
        found.append(within(draws, maps[true] * np.sign(gain[own, true])[:, None]).mean(axis=1))
    return np.mean(found, axis=0)[fit.identified_].tolist()


def one_run(name, seed, **options):
    warnings.simplefilter("ignore")
    X, mixings, count, _ = case = CASES[name](np.random.default_rng(seed))
    estimator = bica.BICA(count, random_state=seed, n_jobs=1, progressbar=False, **options)
    fit, seconds = timed_fit(estimator, X)
    result = {
        "misleads": misleads(fit, mixings, name == "3-in-2"),
        "identified": fit.identified_.mean(),
    }
    result |= {
        "converged": fit.converged_,
        "CPU s": seconds,
        "verdicts": [*fit.verdicts_["verdict"]],
        "if identified": identified_covered(fit, case),
    }
    if len(mixings) > 1 or len(mixings[0]) != fit.n_components_:
        return result
    fits = {
        "BICA": fit,
        "FastICA": FastICA(count, random_state=0).fit(X),
        "Picard": Picard(count, ortho=False, extended=True, random_state=0).fit(X),
    }
    result["covered"] = mixing_covered(fit, mixings[0].T).mean()
    return result | {key: bica.amari_error(x.mixing_, mixings[0].T) for key, x in fits.items()}


def report(name, runs):
    verdicts = Counter(verdict for found in runs.pop("verdicts") for verdict in found)
    covered = pd.Series(runs.pop("if identified").sum(), dtype=float)
    errors = runs[runs.columns.intersection(["BICA", "FastICA", "Picard"])]
    means, medians = runs.drop(columns=errors.columns).mean(), errors.median()
    figures = ", ".join(f"{key} {x:.3f}" for key, x in pd.concat([means, medians]).items())
    figures += f"; {len(covered)} identified sources covered {covered.mean():.3f}"
    print(f"{name}: {len(runs)} runs, {figures}; {dict(verdicts)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES])
    for flag, default in dict(runs=30, seed=5000, jobs=-1, max_draws=None).items():
        parser.add_argument(f"--{flag.replace('_', '-')}", type=int, default=default)
    options = parser.parse_args()
    for case in options.cases:
        seeds, budget = range(options.seed, options.seed + options.runs), options.max_draws
        jobs = (delayed(one_run)(case, seed, max_draws=budget) for seed in seeds)
        report(case, pd.DataFrame(Parallel(options.jobs)(jobs)))
