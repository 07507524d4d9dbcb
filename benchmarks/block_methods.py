"""Accuracy and cost of BlockICA's methods, beside FastICA and their targets.

    python benchmarks/block_methods.py [--runs 100]

It exits with status 1 if a target is missed.
"""

import argparse
import sys
import tracemalloc
import warnings
from functools import partial

import pandas as pd
from peers import timed_fit

from bica import BlockICA, compare
from bica.blockica import STABLE
from bica.studies.nonstationary import simulate_blocks
from bica.studies.rivals import METHODS

CASES = ["changing-variance", "changing-shape", "changing-oblique", "autoregressive"]
ESTIMATORS = {
    "covariance": BlockICA(method="covariance", blocks=8),
    "fisher": BlockICA(method="fisher", blocks=8),
    "lagged": BlockICA(method="lagged"),
}
VARIANTS = {
    "covariance, default blocks": BlockICA(method="covariance"),
    "covariance, least squares": BlockICA(blocks=8, criterion="least_squares"),
    "fisher, default blocks": BlockICA(method="fisher"),
    "fisher, gamma 0": BlockICA(method="fisher", blocks=8, gamma=0),
    "FastICA": METHODS["FastICA"](),
}
TARGETS = {
    ("covariance", "changing-variance"): 0.045,
    ("fisher", "changing-variance"): 0.045,
    ("fisher", "changing-shape"): 0.2,
    ("fisher, default blocks", "changing-shape"): 0.2,
    ("lagged", "autoregressive"): 0.05,
}


def accuracy(runs):
    cases = {case: partial(simulate_blocks, case) for case in CASES}
    results = compare(ESTIMATORS | VARIANTS, cases, runs=runs, bootstrap=0, random_state=2009)
    medians = results.pivot_table("error", "method", "case", "median", sort=False)
    print(f"Median Amari error, {runs} runs\n{medians.round(3).to_string()}")
    missed = [key for key, target in TARGETS.items() if not medians.loc[key] <= target]
    print("Missed:", missed or "none")
    return not missed and (results["failure"] == "").all()


def warning_rates(runs):
    rates = pd.DataFrame(0.0, list(ESTIMATORS), CASES)
    for case in CASES:
        for seed in range(1000, 1000 + runs):
            X = simulate_blocks(case, random_state=seed).X
            for name, estimator in ESTIMATORS.items():
                rates.loc[name, case] += (estimator.fit(X).stability_.min() < STABLE) / runs
    print(f"\nShare of fits with a SeparationWarning\n{rates.round(2).to_string()}")


def fisher_cost():
    print(
        "\nfisher on 2 blocks (targets: under 1 GB; ten times the rows in under 12 times as long)"
    )
    costs = []
    for rows in (10_000, 100_000):
        X = simulate_blocks("changing-variance", rows=2 * rows, random_state=0).X
        tracemalloc.start()
        _, seconds = timed_fit(BlockICA(method="fisher", blocks=2), X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        costs.append(seconds)
        print(f"{rows:>8,} rows a block: {seconds:.2f} CPU s, peak {peak / 1e6:.0f} MB")
    return peak < 1e9 and costs[1] < 12 * costs[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    warnings.simplefilter("ignore")
    accurate = accuracy(runs)
    warning_rates(runs)
    sys.exit(not (fisher_cost() and accurate))
