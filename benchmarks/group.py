"""GroupBICA on simulated populations and on EEG: python benchmarks/group.py STUDY [--runs N]

docs/group.md gives the results. But for `scaling`, a simulated fit has 150 draws in each chain.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from group_cases import cohort
from sklearn.decomposition import FastICA

import bica
from bica.group import jobs
from bica.group.population import Population
from bica.identify import matching_order

SETTINGS = {"max_draws": 150, "n_jobs": 1, "progressbar": False}
FIRST_SEED = 3000


def first_stage(recordings, seed, sources=3):
    """The population, without the second fit of each recording, and the settings of each."""
    settings = [
        bica.BICA(sources, random_state=100 * seed + r, **SETTINGS).get_params()
        for r in range(len(recordings))
    ]
    return Population([*map(jobs.sketch_recording, recordings, settings, strict=True)]), settings


def matched(maps, truth):
    """For each true map (source, channel), the estimate's number, its sign and their cosine."""
    cosines = np.zeros((max(len(maps), len(truth)), len(truth)))
    cosines[: len(maps)] = (
        maps @ truth.T / np.outer(*(np.linalg.norm(x, axis=1) for x in (maps, truth)))
    )
    order, signs = matching_order(cosines)
    return order, signs, np.abs(cosines[order, range(len(truth))])


def covered(draws, truth):
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
    return ((lower < truth) & (truth < upper)).mean()


def population_coverage(posterior, data, spread):
    """Also the order and signs of the true sources. One that was not found counts as a miss."""
    order, signs, _ = matched(posterior["A"].mean(("chain", "draw")).to_numpy(), data.population.T)
    if (found := posterior.sizes["source"]) < len(order):
        return {"found": found, "population": 0, "spread": 0}, None, None
    A = posterior["A"].to_numpy()[:, :, order] * signs[:, None]
    row = {"found": found, "population": covered(A, data.population.T)}
    return row | {"spread": covered(posterior["spread"][:, :, order], spread)}, order, signs


def coverage(seed):
    """Two of the ten recordings get their second fit, which saves over half of the time."""
    data = cohort(seed)
    population, settings = first_stage(data.recordings, seed)
    posterior = population.draw(np.random.default_rng(seed))
    row, order, signs = population_coverage(posterior, data, 0.15)
    identified = (population.verdicts(posterior)["verdict"] == "identified").to_numpy()
    own = []
    for r in range(2 * (row["found"] == 3)):
        prior = population.own_prior(r, identified)
        fit = jobs.fit_recording(data.recordings[r], settings[r] | {"prior": prior})
        A = fit.mixing_draws().to_numpy()[:, :, order] * signs[:, None]
        own.append(covered(A, data.mixings[r].T))
    return row | {"recording": np.mean(own or [0])}


def errors(mixings, data):
    return np.mean([*map(bica.amari_error, mixings, data.mixings, strict=True)])


def short(seed):
    data = cohort(seed, rows=150, noise=0.7, spread=0.05)
    start = time.process_time()
    group = bica.GroupBICA(3, random_state=seed, **SETTINGS).fit(data.recordings)
    middle = time.process_time()
    alone = [bica.BICA(3, random_state=seed, **SETTINGS).fit(X) for X in data.recordings]
    row = {"time ratio": (middle - start) / (time.process_time() - middle)}
    row |= population_coverage(group.posterior_, data, 0.05)[0]
    for name, fits in [("group", group.fits_), ("alone", alone)]:
        row[f"{name} error"], shares = errors([fit.mixing_ for fit in fits], data), []
        for fit, truth in zip(fits, data.mixings, strict=True):
            order, signs, _ = matched(fit.mixing_.T, truth.T)
            shares.append(covered(fit.mixing_draws()[:, :, order] * signs[:, None], truth.T))
        row[f"{name} coverage"] = np.mean(shares)
    return row


def long(seed):
    """The peers get the leading principal components, since coroICA is for square mixtures."""
    from coroica import CoroICA

    data = cohort(seed, rows=2000)
    group = bica.GroupBICA(3, random_state=seed, **SETTINGS).fit(data.recordings)
    stacked = np.vstack([X - X.mean(axis=0) for X in data.recordings])
    axes = np.linalg.eigh(np.cov(stacked.T)).eigenvectors[:, -3:]
    coro = CoroICA(partitionsize=200, max_matrices="no_partitions", timelags=[1])
    coro.fit(stacked @ axes, group_index=np.repeat(range(10), 2000))
    mixings = {
        "GroupBICA": [fit.mixing_ for fit in group.fits_],
        "FastICA": 10 * [FastICA(3, random_state=seed).fit(stacked).mixing_],
        "coroICA": 10 * [axes @ np.linalg.inv(coro.V_)],
        "true population": 10 * [data.population],
    }
    return {name: errors(found, data) for name, found in mixings.items()}


def planted(seed):
    data = cohort(seed, half=True)
    population = first_stage(data.recordings, seed)[0]
    centres = np.array([x.centre * population.channels.unit for x in population.clusters])
    order, _, cosines = matched(centres.reshape(-1, 6), data.population.T)
    called = population.presence[:, order[-1]] > 0.5 if cosines[-1] > 0.9 else False
    return {"found": len(centres), "right": np.mean(called == data.present[:, -1])}


def unrelated(seed):
    return {"found": len(first_stage(cohort(seed, related=False).recordings, seed)[0].clusters)}


def scaling(seed):
    """CPU time over that of separate fits, and whether Dask's workers give the same draws."""
    from distributed import Client, LocalCluster

    recordings, row = cohort(seed, count=16).recordings, {}
    defaults = SETTINGS | {"max_draws": None}
    estimator = partial(bica.GroupBICA, 3, random_state=seed, **defaults)
    seconds = []
    for X in [recordings[0], *recordings]:  # the first loads the compiled kernels
        start = time.process_time()
        bica.BICA(3, random_state=seed, **defaults).fit(X)
        seconds.append(time.process_time() - start)
    for count in (16, 8, 4):
        start = time.process_time()
        group = estimator().fit(recordings[:count])
        row[count] = (time.process_time() - start) / sum(seconds[1 : count + 1])
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)
    with cluster, Client(cluster), joblib.parallel_config(backend="dask"):
        spread_out = estimator(n_jobs=-1).fit(recordings[:4])
    pairs = zip([group, *group.fits_], [spread_out, *spread_out.fits_], strict=True)
    return row | {"same on Dask": all(a.posterior_.equals(b.posterior_) for a, b in pairs)}


def eeg(folder):
    """All 16 runs, and then each subject's first and second run as two populations."""
    import eeg_data

    from bica.group import plots

    runs = {
        f"S{subject} run {run}": partial(eeg_data.recording, subject, run)
        for subject in eeg_data.SUBJECTS
        for run in eeg_data.RUNS
    }
    settings = SETTINGS | {"chains": 2, "max_draws": 100}
    group = bica.GroupBICA(15, folder=folder, random_state=FIRST_SEED, **settings).fit(runs)
    print(group.verdicts_.round(2).to_string(), flush=True)
    for fit, run in zip(group.fits_, runs.values(), strict=True):
        if fit is not None:
            sources = fit.transform(eeg_data.recording(*run.args))
            left = eeg_data.blink_left(*run.args, sources, 1e6 * fit.mixing_.T)
            print(f"{run.args}: removing source {left.argmin()} leaves {left.min():.2f} of a blink")

    sketches = [view.sketch for view in group._population.views]
    first, second = ([x.centre for x in Population(sketches[at::2]).clusters] for at in (0, 1))
    print(f"The first runs give {len(first)} sources and the second {len(second)}, with cosines")
    print(matched(np.array(second), np.array(first))[2].round(2))
    pictures = Path(__file__).parents[1] / "docs"
    maps = plots.scalp_maps(group)
    maps[0].figure.savefig(pictures / "group-maps.png", dpi=90)
    plots.presence(group).figure.savefig(pictures / "group-presence.png", dpi=90)


STUDIES = {coverage: 50, short: 3, long: 3, planted: 10, unrelated: 20, scaling: 1}

if __name__ == "__main__":
    studies = {study.__name__: study for study in STUDIES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[*studies, "eeg"])
    parser.add_argument("--runs", type=int)
    parser.add_argument("--folder", help="for the EEG's work so far")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.study == "eeg":
        eeg(options.folder)
    else:
        study, rows = studies[options.study], []
        for seed in range(FIRST_SEED, FIRST_SEED + (options.runs or STUDIES[study])):
            rows.append(study(seed))
            print(seed, {name: round(float(x), 3) for name, x in rows[-1].items()}, flush=True)
        print(pd.DataFrame(rows).astype(float).agg(["mean", "sem", "min", "max"]).round(3).T)
