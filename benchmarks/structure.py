"""Do intervals cover with restrictions, with covariates, and in a model downstream of the sources?

python benchmarks/structure.py zeros|var|slope [runs] [first seed]
"""

import runpy
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import bica
from bica.inference import run
from bica.studies.metrics import matched

EXAMPLES = Path(__file__).parents[1] / "examples"
QUIET = dict(n_jobs=1, progressbar=False)
PATTERN = np.array([[1, 1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1, 0], [1, 0, 0, 0, 1, 1, 1]], bool).T


def half_normal(name, shape):
    return pm.HalfNormal(name, 1, shape=shape)


def covers(draws, truth):
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    return (lower <= truth) & (truth <= upper)


def zeros(seed):
    """Three sources in seven noisy channels, with nine of the 21 loadings zero."""
    rng = np.random.default_rng(seed)
    mixing = PATTERN * rng.uniform(0.4, 1.2, PATTERN.shape)
    laws = ["laplace", "uniform", "gamma4"]
    X = bica.simulate(laws, mixing=mixing, rows=400, noise=0.3, random_state=rng).X
    table = np.where(PATTERN, "+", "0")
    fits = {
        "free": {},
        "restrictions": {"restrictions": table},
        "half-normal": {"prior": half_normal},
    }
    for name, options in fits.items():
        start = time.process_time()
        model = bica.build_model(X, 3, random_state=seed, **options)
        counts = dict(draws=None, max_draws=None, tune=None, chains=4)
        idata, convergence = run(model, counts, True, 1, seed, False)
        seconds, A = (
            time.process_time() - start,
            np.concatenate(idata["posterior"]["A"].to_numpy()).mT,
        )
        outside = (A < 0).any() or (name == "restrictions" and A[:, ~PATTERN].any())
        order, signs = matched(A.mean(axis=0), mixing)
        A = A[..., order] * signs
        yield (
            name,
            {
                "converged": convergence.converged,
                "identified": convergence.identified.mean(),
                "left the support": outside if options else np.nan,
                "divergences": int(idata["sample_stats"]["diverging"].sum()),
                "rejected": any("reject" in note for note in model.spec.findings.notes),
                "coverage": covers(A, mixing)[PATTERN].mean(),
                "Amari error": bica.amari_error(A.mean(axis=0), mixing),
                "rms error": np.sqrt(np.mean((A.mean(axis=0) - mixing)[PATTERN] ** 2)),
                "CPU s": seconds,
            },
        )


def var(seed):
    """A VAR(2) of three variables and 300 rows, with responses up to 12 steps ahead."""
    example, rng = runpy.run_path(str(EXAMPLES / "structural_var.py")), np.random.default_rng(seed)
    first = [[0.5, 0.1, 0.2], [-0.2, 0.6, 0.1], [0.1, -0.2, 0.4]]
    C = np.vstack([first, [[0.2, 0, -0.1], [0.1, -0.2, 0], [0, 0.1, 0.2]]])
    mixing = np.array([[1, 0.3, -0.4], [0.5, 0.8, 0.2], [-0.3, 0.4, 0.9]])
    X = bica.simulate(["laplace", "gamma4", "t5"], mixing=mixing, rows=400, random_state=rng).X
    for t in range(2, len(X)):
        X[t] += np.r_[X[t - 1], X[t - 2]] @ C
    series = pd.DataFrame(X[100:] + 2).add_prefix("y")
    options = dict(covariates=example["lagged"](series, 2), lags=0, noise="none", random_state=seed)
    posterior = bica.sample(bica.build_model(series, **options), random_state=seed, **QUIET)[
        "posterior"
    ]
    responses = np.concatenate(example["impulse_responses"](posterior, 12))
    order, signs = matched(responses[:, 0].mean(axis=0).T, mixing)
    true = posterior.to_dataset().isel(chain=[0], draw=[0]).copy(deep=True)
    true["A"][:], true["coefficients"][:] = mixing.T, C
    covered = covers(
        responses[:, :, order] * signs[:, None], example["impulse_responses"](true, 12)[0, 0]
    )
    for name, steps in {
        "all": slice(None),
        "0": [0],
        "1-4": slice(1, 5),
        "5-12": slice(5, 13),
    }.items():
        yield f"steps {name}", {"coverage": covered[steps].mean()}


def slope(seed):
    """Two sources in five channels, with noise of sd 1."""
    ours, naive, truth = runpy.run_path(str(EXAMPLES / "source_regression.py"))["study"](
        seed, **QUIET
    )
    for name, draws in {"instrumented": ours, "least squares": naive}.items():
        yield name, {"coverage": covers(draws, truth).mean()}


def main(study, runs=50, first=15_100):
    warnings.simplefilter("ignore")
    records = []
    for seed in range(int(first), int(first) + int(runs)):
        records += [{"fit": name} | scores for name, scores in globals()[study](seed)]
        table = pd.DataFrame(records).set_index("fit").astype(float).groupby("fit", sort=False)
        if (seed - int(first) + 1) % 10 == 0 or seed == int(first) + int(runs) - 1:
            print(
                f"Means over {table.size().max()} runs\n{table.mean().round(3).to_string()}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
