"""Coverage of 90% intervals, and accuracy, where the sources have a memory.

    BICA_DATA=FOLDER python benchmarks/memory.py [--runs 50] [--seed 1000] [CASE ...]

Every fit has default settings. Only the case "real" needs BICA_DATA.
"""

import argparse
import warnings
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from eeg_data import real_sources
from intervals import mixing_covered
from joblib import Parallel, delayed
from peers import timed_fit
from picard import Picard
from scipy.signal import lfilter

import bica

MIXING = np.array([[1, 0.5, 0.2], [-0.3, 1, 0.4], [0.4, -0.2, 1]])
ROWS = 2000


def autoregressive(seed, noise, gaussian=False, poles=(0.9, 0.5, -0.5)):
    """AR(1) sources of unit variance, with Laplace or Gaussian innovations."""
    rng, shape = np.random.default_rng(seed), (len(poles), ROWS + 200)
    z = rng.standard_normal(shape) if gaussian else rng.laplace(scale=0.5**0.5, size=shape)
    sources = [lfilter([(1 - a**2) ** 0.5], [1, -a], x) for a, x in zip(poles, z, strict=True)]
    return np.transpose(sources)[200:] @ MIXING.T + noise * rng.standard_normal((ROWS, 3)), MIXING


def sinusoids(seed, noise):
    """Three tones of unit variance, with random phases and periods from 6 to 120 rows."""
    rng = np.random.default_rng(seed)
    speeds = np.array([0.07, 0.3, 0.8]) * rng.uniform(0.75, 1.25, 3)
    sources = 2**0.5 * np.sin(np.arange(ROWS)[:, None] * speeds + rng.uniform(0, 2 * np.pi, 3))
    return sources @ MIXING.T + noise * rng.standard_normal((ROWS, 3)), MIXING


def real(seed):
    sources, mixing = real_sources(seed)
    return sources @ mixing.T, mixing


CASES = {
    "real": real,
    "gaussian": partial(autoregressive, noise=0, gaussian=True),
    **{f"sinusoids-{noise}": partial(sinusoids, noise=noise) for noise in (0, 0.02, 0.2)},
    **{f"ar-{noise}": partial(autoregressive, noise=noise) for noise in (0, 0.05, 0.2, 0.5)},
}


def one_run(case, seed):
    warnings.simplefilter("ignore")
    X, mixing = CASES[case](seed)
    fit, seconds = timed_fit(bica.BICA(random_state=seed, n_jobs=1, progressbar=False), X)
    picard = Picard(ortho=False, extended=True, random_state=0).fit(X)
    return {
        "model": f"{'lags' if fit.lags_ else 'no lags'}, noise {fit.noise_}",
        "converged": fit.converged_,
        "identified": fit.identified_.mean(),
        "covered": mixing_covered(fit, mixing).ravel(),
        "BICA": bica.amari_error(fit.mixing_, mixing),
        "Picard": bica.amari_error(picard.mixing_, mixing),
        "CPU s": seconds,
    }


def report(case, runs):
    entries = np.mean(runs["covered"].tolist(), axis=0)
    print(
        f"{case}: {runs['converged'].sum()} of {len(runs)} converged",
        f"identified {runs['identified'].mean():.2f}",
        f"A covered {entries.mean():.3f} (least {entries.min():.2f})",
        f"medians {runs[['BICA', 'Picard', 'CPU s']].median().round(4).to_dict()}",
        dict(Counter(runs["model"])),
        sep="; ",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES])
    for flag, default in dict(runs=50, seed=1000, jobs=-1).items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    options = parser.parse_args()
    for case in options.cases:
        jobs = (delayed(one_run)(case, options.seed + run) for run in range(options.runs))
        report(case, pd.DataFrame(Parallel(options.jobs)(jobs)))
