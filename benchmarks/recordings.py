"""Default fits of real recordings, beside Picard and the fastest AMICA.

    BICA_DATA=FOLDER python benchmarks/recordings.py [--jobs N] [--subjects 1 2 ...] [STUDY ...]

The studies are ecg, speech, air, eeglab, leukaemia, eegmmidb, two_runs, low_passed, halves
and speed.
"""

import argparse
import warnings
from functools import cache

import numpy as np
import pandas as pd
from eeg_data import (
    DATA,
    RUNS,
    SOURCES,
    SUBJECTS,
    blink_left,
    dipolar,
    odd_and_even,
    recording,
    recurring,
    two_runs,
)
from joblib import Parallel, delayed
from peers import Jamica, eeglab_recording, timed_fit
from picard import Picard
from scipy.io import wavfile
from scipy.ndimage import uniform_filter1d

import bica
from bica.data.readers import read_table
from bica.identify import matching_order

SEED = 22_360


@cache
def load_kernels():
    """Compile the sampler, or read it from numba's cache, before anything is timed."""
    X = bica.simulate(random_state=0).X
    bica.BICA(lags=1, noise="none", draws=1, tune=0, progressbar=False).fit(X)


def fitted(X, count=None):
    warnings.simplefilter("ignore")
    load_kernels()
    return timed_fit(bica.BICA(count, random_state=SEED, n_jobs=1, progressbar=False), X)


def described(name, X):
    """A fit with the count left to the evidence, as `bica fit` does."""
    fit, seconds = fitted(X, "auto")
    print(f"{name}: {seconds:.0f} CPU s", *fit.summary().verdict, sep="\n  ", flush=True)
    return fit


def foetal_rhythm(sources):
    """The autocorrelation of each source's energy at the foetal heart's period, of 114 rows."""
    energy = uniform_filter1d(sources**2, 15, axis=0)
    energy -= energy.mean(axis=0)
    beats = [(energy[lag:] * energy[:-lag]).sum(axis=0) for lag in range(109, 119)]
    return np.max(beats, axis=0) / (energy**2).sum(axis=0)


def mixed_voices(rows=220_000):
    voices = np.column_stack([wavfile.read(x)[1][:rows] for x in sorted(DATA.glob("speech_*.wav"))])
    return voices, voices @ (np.eye(3) + 0.5)


def ecg():
    X = np.loadtxt(DATA / "foetal_ecg.dat")[:, 1:]
    fit = described("ecg", X)
    rhythm = foetal_rhythm(fit.transform(X))
    print(f"  foetal rhythm {rhythm.max():.2f}: {fit.verdicts_['verdict'][rhythm.argmax()]}")


def speech():
    voices, X = mixed_voices()
    found = described("speech", X).transform(X)
    print("  correlations", np.abs(np.corrcoef(voices.T, found.T)[:3, 3:]).max(axis=1))


def air():
    described("air", read_table(DATA / "AirQualityUCI.csv", missing=[-200]).frame)


def eeglab():
    described("eeglab", eeglab_recording())


def leukaemia():
    genes = np.log2(read_table(DATA / "golub_expression.csv.gz").frame.clip(100, 16_000))
    described("leukaemia", (genes - genes.mean()) / genes.std())


def one_run(subject, run):
    fit, seconds = fitted(recording(subject, run), SOURCES)
    row = {"converged": fit.converged_, "identified": int(fit.identified_.sum()), "CPU s": seconds}
    print(subject, run, row, fit.lags_, fit.noise_, flush=True)
    return row


def eegmmidb(subjects, jobs):
    """Each run as it comes from MNE, with 30 sources in its 64 channels."""
    rows = Parallel(jobs)(delayed(one_run)(subject, run) for subject in subjects for run in RUNS)
    print(pd.DataFrame(rows).agg(["mean", "min", "max"]).to_string())


def one_subject(subject, low_pass):
    """A row of measures for each method and run. Peers are fitted only without the low-pass."""
    runs, axes = two_runs(subject, low_pass)
    methods = {"BICA": fitted}
    if low_pass is None:
        options = dict(ortho=False, extended=True, random_state=0)
        methods["Picard"] = lambda X: timed_fit(Picard(**options), X)
        methods["jamica"] = lambda X: timed_fit(Jamica(), X)
    rows = []
    for name, method in methods.items():
        fits = [method(X) for X in runs]
        recur = recurring([fit.components_ for fit, _ in fits], runs)
        for run, X, (fit, seconds) in zip(RUNS, runs, fits, strict=True):
            maps, sources = fit.mixing_.T @ axes, (X - X.mean(axis=0)) @ fit.components_.T
            left = blink_left(subject, run, sources, maps)
            row = {"recur": recur, "dipolar": dipolar(maps), "blink left": left.min()}
            row["CPU s"] = seconds
            if name == "BICA":
                row |= {"converged": fit.converged_, "identified": fit.identified_.sum()}
                row["blink identified"] = fit.identified_[left.argmin()]
            row = {key: float(value) for key, value in row.items()}
            print(name, subject, run, {key: round(x, 3) for key, x in row.items()}, flush=True)
            rows.append(row | {"method": name})
    return pd.DataFrame(rows)


def all_subjects(subjects, jobs, low_pass):
    table = pd.concat(Parallel(jobs)(delayed(one_subject)(x, low_pass) for x in subjects))
    by_method = table.groupby("method")
    means = by_method.mean().assign(**{"blink left": by_method["blink left"].median()})
    print("Means, and the median blink left", means.round(3).to_string(), sep="\n")


def agreement(fit, other):
    """For each source that both fits identify, the share of its loadings whose difference lies
    within the 90% interval that the two posteriors give it."""
    order, signs = matching_order(other.components_ @ fit.mixing_)
    A, B = fit.posterior_["A"].to_numpy(), other.posterior_["A"].to_numpy()[:, :, order]
    difference = A.mean(axis=(0, 1)) - B.mean(axis=(0, 1)) * signs[:, None]
    within = np.abs(difference) < 1.645 * np.hypot(A.std(axis=(0, 1)), B.std(axis=(0, 1)))
    return np.where(fit.identified_ & other.identified_[order], within.mean(axis=1), np.nan)


def one_subject_halves(subject):
    """A row for each source of the fits to the odd and to the even stretches."""
    records, axes = odd_and_even(subject)
    fits, both = [fitted(X) for X in records], np.vstack(two_runs(subject)[0])
    sources = [(both - both.mean(axis=0)) @ fit.components_.T for fit, _ in fits]
    likeness = np.abs(np.corrcoef(*sources, rowvar=False)[:SOURCES, SOURCES:])
    tables = []
    for half, (fit, seconds) in enumerate(fits):
        maps, table = fit.mixing_.T @ axes, fit.verdicts_.assign(subject=subject, half=half)
        by_run = zip(RUNS, np.split(sources[half], 2), strict=True)
        left = sum(blink_left(subject, run, part, maps) for run, part in by_run)
        known = fit.groups_.query("identified")["sources"].map(len)
        table["known among"] = table["group"].map(known).mask(fit.identified_, 1)
        table["recurs"], table["blink"] = likeness.max(axis=1 - half) > 0.9, left == left.min()
        table["agreement"] = agreement(fit, fits[1 - half][0])
        counts, blink = table["verdict"].value_counts().to_dict(), table.iloc[left.argmin()]
        blink = blink[["verdict", "known among"]].tolist()
        print(subject, half, fit.converged_, f"{seconds:.0f} CPU s", counts, blink, flush=True)
        tables.append(table)
    return pd.concat(tables)


def halves(subjects, jobs):
    table = pd.concat(Parallel(jobs)(map(delayed(one_subject_halves), subjects)))
    identified = table.query("verdict == 'identified'")
    count, share = len(identified) / 2 / len(subjects), identified["recurs"].mean()
    print(f"{count:.1f} identified, of which {share:.3f} recur")
    print(f"{table['agreement'].mean():.3f} of the loadings agree within their intervals")
    for stated in (0.5, 0.7, 0.9):
        near = table[(table["recurrence"] - stated).abs() < 0.07]
        print(f"recurrence near {stated}: {near['recurs'].mean():.2f} of {len(near)} recur")
    print(table.query("blink").pivot(index="half", columns="subject", values="known among"))


def timed_beside_peers(name, recording, count):
    """The peers get the principal components, as the channels are not of full rank."""
    X = recording.get_data().T if hasattr(recording, "info") else recording
    X = 1e6 * X @ np.linalg.eigh(np.cov(X.T))[1][:, -count:]
    fit, seconds = fitted(recording, count)
    mica = timed_fit(bica.MICA(count, lags="auto", random_state=SEED), recording)[1]
    picard = timed_fit(Picard(ortho=False, extended=True, random_state=0), X)[1]
    print(f"{name}, {count} sources: BICA {seconds:.0f} CPU s", *fit.summary().verdict[:2])
    print(f"  MICA {mica:.1f}, Picard {picard:.1f}: {mica / picard:.2f}", flush=True)
    jamica = timed_fit(Jamica(), X)[1]
    print(f"  jamica {jamica:.0f}: {seconds / jamica:.2f}", flush=True)


def speed(subject):
    bica.MICA(lags=1).fit(bica.simulate(random_state=0).X)  # loads its kernels
    for count in (SOURCES, 63):
        timed_beside_peers("eegmmidb", recording(subject, 7), count)
    timed_beside_peers("eeglab", eeglab_recording(), 32)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (ecg, speech, air, eeglab, leukaemia)}
    studies["eegmmidb"] = lambda: eegmmidb(options.subjects, options.jobs)
    studies["two_runs"] = lambda: all_subjects(options.subjects, options.jobs, None)
    studies["low_passed"] = lambda: all_subjects(options.subjects, options.jobs, 40)
    studies["halves"] = lambda: halves(options.subjects, options.jobs)
    studies["speed"] = lambda: speed(options.subjects[0])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=[*studies])
    parser.add_argument("--subjects", type=int, nargs="+", default=SUBJECTS)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    for study in options.studies:
        studies[study]()
