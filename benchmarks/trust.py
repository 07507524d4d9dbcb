"""Missing cells, source counts, verdicts, serial dependence and blocks.

    python benchmarks/trust.py [--runs 100] [--max-draws N] [STUDY ...]

The studies are inputs, gaps, counts, verdicts, serial and blocks.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from intervals import mixing_covered
from joblib import Parallel, delayed
from troubles import TROUBLES

import bica
from bica.studies.metrics import matched
from bica.studies.nonstationary import simulate_blocks

SEED = 20_000


def fitted(X, seed, m=None, **options):
    warnings.simplefilter("ignore")
    options = {"max_draws": MAX_DRAWS, "n_jobs": 1, "progressbar": False} | options
    return bica.BICA(m, random_state=seed, **options).fit(X)


def repeat(run, runs, *arguments):
    return pd.DataFrame(Parallel(-1)(delayed(run)(SEED + at, *arguments) for at in range(runs)))


def errors_in_A(fit, mixing):
    order, signs = matched(fit.mixing_, mixing)
    return fit.mixing_[:, order] * signs - mixing, order


def inputs_run(seed):
    X = bica.simulate(3 * ["laplace"], channels=6, rows=2000, noise=0.05, random_state=seed).X
    result = {}
    for name, fit in [("BICA", partial(fitted, seed=seed, m=3)), ("MICA", bica.MICA(3).fit)]:
        clean = fit(X).transform(X)
        for trouble, change in TROUBLES.items():
            if name == "MICA" and "missing" in trouble:
                continue
            changed = change(X, np.random.default_rng(seed))
            found = fit(changed)
            rows = found.kept_rows_[found.kept_rows_ < len(X)]
            rows = rows[np.isnan(changed[rows]).sum(axis=1) <= 1]  # others hold too little
            correlation = np.corrcoef(clean[rows].T, found.transform(changed)[rows].T)[:3, 3:]
            result[name, trouble] = np.abs(correlation).max(axis=1).min()
    return result


def inputs(runs):
    table = repeat(inputs_run, runs // 10)
    print(f"correlation with the clean sources in {len(table)} runs")
    print(table.agg(["median", "min"]).T.round(4).to_string())


def gaps_run(seed, recipe):
    data = bica.simulate(**recipe, rows=2000, random_state=seed)
    missing = np.random.default_rng(seed).random(data.X.shape) < 0.2
    X = np.where(missing, np.nan, data.X)
    fits = {
        "all rows": fitted(X, seed, 3),
        "complete rows": fitted(X[~missing.any(axis=1)], seed, 3),
    }
    size = np.linalg.norm(data.mixing)
    result = {k: np.linalg.norm(errors_in_A(fit, data.mixing)[0]) / size for k, fit in fits.items()}
    lower, upper = fits["all rows"].impute_interval(X[:300])
    result["cells covered"] = ((lower <= data.X[:300]) & (data.X[:300] <= upper))[
        missing[:300]
    ].mean()
    return result | {"A covered": mixing_covered(fits["all rows"], data.mixing).mean()}


def gaps(runs):
    square = dict(case=["gamma4", "laplace", "bimodal"], mixing=np.eye(3) + 0.4, noise=0.1)
    for name, recipe, count in [
        ("tall", dict(case="tall", noise=0.3), runs),
        ("square", square, runs // 5),
    ]:
        table = repeat(gaps_run, count, recipe)
        print(
            name,
            count,
            "runs: median error",
            table.median()[:2].round(4).to_dict(),
            table.mean()[2:].round(3).to_dict(),
        )


def count_run(seed, recipe):
    data = bica.simulate(**recipe, random_state=seed)
    found = len(bica.build_model(data.X, "auto", random_state=seed).coords["source"])
    return {"right": found == data.mixing.shape[1]}


def counts(runs):
    sources = ["laplace", "gamma4", "uniform", "bimodal", "exponential"]
    recipes = {
        f"{m} in {n}": dict(case=sources[:m], channels=n, noise=np.geomspace(0.2, 1, n))
        for m, n in [(2, 3), (3, 10), (5, 20)]
    }
    for name, recipe in (recipes | {"thesis": dict(case="thesis")}).items():
        print(f"{name}: counted correctly in {repeat(count_run, runs, recipe)['right'].mean():.0%}")


def verdict_run(seed, sources):
    data = bica.simulate(sources, noise=0.02, random_state=seed)
    fit = fitted(data.X, seed)
    flagged = ~fit.identified_[matched(fit.mixing_, data.mixing)[0]]
    return {"right": list(flagged) == [name == "gaussian" for name in sources]}


def verdicts(runs):
    for others in (["gaussian", "gaussian"], ["gamma4", "uniform"]):
        right = repeat(verdict_run, runs, ["laplace", "bimodal", *others])["right"].mean()
        print(f"laplace, bimodal, {', '.join(others)}: flags exactly right in {right:.0%}")


def serial_run(seed, shuffle):
    mixing = np.array([[1, 0.5, 0.2], [-0.3, 1, 0.4], [0.4, -0.2, 1]])
    sources = simulate_blocks("serial-laplace", random_state=seed).sources
    if shuffle:
        sources = np.random.default_rng(seed).laplace(scale=0.5**0.5, size=sources.shape)
        spec = bica.build_model(sources @ mixing.T, random_state=seed).spec
        return {"adjusted": spec.lags > 0 or spec.findings.inflation is not None}
    fit = fitted(sources @ mixing.T, seed)
    errors, order = errors_in_A(fit, mixing)
    lower, upper = np.quantile(fit.idata_["posterior"]["A"], [0.05, 0.95], axis=(0, 1))
    return {
        "covered": mixing_covered(fit, mixing),
        "error": errors.T,
        "width": (upper - lower)[order],
    }


def serial(runs):
    table = repeat(serial_run, runs, False)
    needed = 2 * 1.645 * np.std(table["error"].tolist(), axis=0)
    covered, width = (np.mean(table[name].tolist(), axis=0) for name in ("covered", "width"))
    ratio = width / needed
    print(
        f"AR(0.9): coverage {covered.mean():.3f} (least {covered.min():.2f}); width over needed",
        f"{ratio.mean():.2f} (most {ratio.max():.2f})",
    )
    adjusted = repeat(serial_run, runs, True)["adjusted"].mean()
    print(f"independent rows: given lags or widened in {adjusted:.0%}")


def block_run(seed, case):
    data = simulate_blocks(case, random_state=seed)
    fits = {"BICA": fitted(data.X, seed, blocks=8), "MICA": bica.MICA().fit(data.X)}
    variants = {"covariance": {}, "least squares": {"criterion": "least_squares"}}
    variants |= {
        "fisher": {"method": "fisher"},
        "fisher, gamma 0": {"method": "fisher", "gamma": 0},
    }
    fits |= {
        name: bica.BlockICA(blocks=8, **options).fit(data.X) for name, options in variants.items()
    }
    result = {name: bica.amari_error(fit.mixing_, data.mixing) for name, fit in fits.items()}
    return result | {"covered": mixing_covered(fits["BICA"], data.mixing).mean()}


def blocks(runs):
    for case in ("changing-variance", "changing-shape", "changing-oblique"):
        table = repeat(block_run, runs, case)
        print(
            case,
            f"coverage {table.pop('covered').mean():.3f}; median Amari",
            table.median().round(4).to_dict(),
        )


if __name__ == "__main__":
    studies = {study.__name__: study for study in (inputs, gaps, counts, verdicts, serial, blocks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=[*studies])
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--max-draws", type=int)
    options = parser.parse_args()
    MAX_DRAWS = options.max_draws
    for name in options.studies:
        studies[name](options.runs)
