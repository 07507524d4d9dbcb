"""Accuracy and speed of MICA, MixtureDensity and compare, each beside its target.

    python benchmarks/point_estimates.py [thesis] [bach-jordan] [eeg] [density] [backends]

With no name it runs them all. It exits with status 1 if a target is missed.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from joblib import parallel_config
from peers import amica, run_amica, timed_fit

from bica import MICA, MixtureDensity, amari_error, compare, simulate
from bica.studies.laws import BACH_JORDAN, LAWS
from bica.studies.metrics import density_errors
from bica.studies.rivals import METHODS
from bica.studies.summaries import paired_errors, quantile_table


def thesis(options):
    """Median errors on three of the thesis's cases, in its scaling."""
    # MICA's ceiling, and the range that holds 95% of the medians of R's fastICA over 200 runs.
    targets = {
        "I(c)": (0.011, 0.020, 0.026),
        "II(b)": (0.040, 0.092, 0.108),
        "II(c)": (0.025, 0.194, 0.246),
    }
    runs = options.runs or 200
    table = quantile_table(study(options, ["MICA", "FastICA"], [*targets], runs, "thesis"))
    show(table)
    # Chance alone often puts one of three such medians out of its range. FastICA is quick, so
    # it is judged on ten times the runs.
    steady = quantile_table(study(options, ["FastICA"], [*targets], 10 * runs, "thesis"))["50%"]
    for case, (ceiling, low, high) in targets.items():
        yield f"MICA's median on {case}", table["50%"][case, "MICA"], 0, ceiling
        yield f"FastICA's median on {case}, {10 * runs} runs", steady[case, "FastICA"], low, high


def bach_jordan(options):
    """Median errors over the 18 densities, as shares of FastICA's and AMICA's."""
    runs = options.runs or 200
    results = study(options, ["MICA", "FastICA"], [*BACH_JORDAN], runs)
    medians = paired_errors(results).groupby("case").median()
    ratios = medians["MICA"] / medians["FastICA"]
    show(medians.assign(ratio=ratios))
    print("Unconverged:", (~results["converged"]).groupby(results["method"]).sum().to_dict())
    yield "geometric mean of MICA / FastICA", geometric_mean(ratios), 0, 0.45
    yield "largest MICA / FastICA", ratios.max(), 0, 1.4
    if options.amica_runs:
        results = study(options, ["MICA", amica()], [*BACH_JORDAN], options.amica_runs)
        medians = paired_errors(results).groupby("case").median()
        ratios = medians["MICA"] / medians["AMICA"]
        show(medians.assign(ratio=ratios))
        yield "geometric mean of MICA / AMICA", geometric_mean(ratios), 0, 1


def eeg(options):
    """Error and CPU time at 32 channels by 30,000 rows."""
    mixture = simulate("eeg", random_state=options.seed)
    MICA().fit(simulate(random_state=0).X)  # compilation is not timed
    fits = {}
    for name in ["MICA", "Picard", "FastICA"]:
        estimator, seconds = timed_fit(METHODS[name]().set_params(random_state=0), mixture.X)
        fits[name] = estimator.mixing_, seconds
    if options.amica_runs:
        fits["AMICA"] = run_amica(mixture.X)
    error = pd.Series({name: amari_error(fit[0], mixture.mixing) for name, fit in fits.items()})
    seconds = pd.Series({name: fit[1] for name, fit in fits.items()})
    show(pd.DataFrame({"error": error, "CPU seconds": seconds}))
    for rival, share in [("Picard", 2), ("AMICA", 0.1)]:
        if rival in fits:
            yield f"MICA's error / {rival}'s", error["MICA"] / error[rival], 0, 1
            yield f"MICA's time / {rival}'s", seconds["MICA"] / seconds[rival], 0, share


def density(options):
    """MixtureDensity's divergence at 150 points, its constraints, and its time at a million."""
    rng = np.random.default_rng(options.seed)
    violation = 0.0
    for name, ceiling in [("3.5(a)", 0.03), ("3.5(c)", 0.09)]:
        errors = []
        for _ in range(options.runs or 250):
            values = LAWS[name].sample(150, rng)
            fitted = MixtureDensity().fit(values)
            errors.append(density_errors(LAWS[name], fitted))
            violation = max(violation, moment_violation(fitted, values))
        divergence, squared_error = np.median(errors, axis=0)
        print(f"{name}: median integrated squared error {squared_error:.3f}")
        yield f"median KL divergence on {name}", divergence, 0, ceiling

    seconds = {}
    for size in [10**5, 10**6, 10**7]:
        values = LAWS["3.5(c)"].sample(size, rng)
        fitted, seconds[size] = timed_fit(MixtureDensity(), values)
        violation = max(violation, moment_violation(fitted, values))
        print(f"{size:>10,} points: {seconds[size]:.2f} CPU seconds")
    yield "largest miss of a constraint", violation, 0, 1e-8
    for size in [10**6, 10**7]:
        yield (
            f"time for {size:,} points / a tenth as many",
            seconds[size] / seconds[size // 10],
            0,
            10,
        )


def backends(options):
    """One study on one core, on two, and on a local Dask cluster."""
    from dask.distributed import Client

    def run(n_jobs):
        results = compare(cases=["I(c)", "II(c)"], runs=6, n_jobs=n_jobs, random_state=options.seed)
        return results.drop(columns="seconds")

    one, two = run(1), run(2)
    cluster = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with Client(**cluster, dashboard_address=None), parallel_config(backend="dask"):
        on_dask = run(-1)
    yield "rows that differ on two cores", len(one.compare(two)), 0, 0
    yield "rows that differ on Dask", len(one.compare(on_dask)), 0, 0


def study(options, methods, cases, runs, scaling="variance"):
    return compare(
        methods,
        cases,
        runs=runs,
        scaling=scaling,
        bootstrap=0,
        n_jobs=options.jobs,
        random_state=options.seed,
    )


def moment_violation(fitted, values):
    offsets = fitted.knots_ - values.mean()
    variance = fitted.weights_ @ (offsets**2 + fitted.bandwidths_**2)
    return np.abs(
        [fitted.weights_.sum() - 1, fitted.weights_ @ offsets, variance - values.var()]
    ).max()


def geometric_mean(ratios):
    return np.exp(np.log(ratios).mean())


def show(table):
    print(table.round(4).to_string())


PARTS = {
    part.__name__.replace("_", "-"): part for part in [thesis, bach_jordan, eeg, density, backends]
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--runs", type=int, help="data sets for each case; by default 200 or 250")
    parser.add_argument(
        "--amica-runs", type=int, default=10, help="data sets for each density; 0 leaves AMICA out"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()!r}: choose from {', '.join(PARTS)}")

    missed = 0
    for name in options.parts or PARTS:
        print(f"\n{name}: {PARTS[name].__doc__}")
        for what, value, low, high in PARTS[name](options):
            met = low <= value <= high
            missed += not met
            target = f"{low:g} to {high:g}" if low else f"at most {high:g}"
            print(f"{'met' if met else 'MISSED':6} {what}: {value:.3g} ({target})", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
