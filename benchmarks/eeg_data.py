"""The PhysioNet motor imagery runs in BICA_DATA/eegmmidb, and the measures taken on them."""

import os
from functools import cache
from pathlib import Path

import mne
import numpy as np
import pandas as pd

DATA = Path(os.environ.get("BICA_DATA", "."))
SUBJECTS, RUNS = range(1, 9), (3, 7)
ROWS, SOURCES = 18_432, 30
mne.set_log_level("error")


@cache
def recording(subject, run, low_pass=None):
    """The first 18,432 samples of a run, high-passed at 1 Hz, against the average reference."""
    raw = mne.io.read_raw_edf(DATA / "eegmmidb" / f"S{subject:03}R{run:02}.edf", preload=True)
    mne.datasets.eegbci.standardize(raw)
    raw.crop(tmax=raw.times[ROWS - 1]).set_annotations(None).set_montage("colin27_1005")
    return raw.filter(1, low_pass).set_eeg_reference()


def two_runs(subject, low_pass=None):
    """Both runs in their 30 joint principal components, and the axes (component, channel)."""
    runs = [1e6 * recording(subject, run, low_pass).get_data().T for run in RUNS]
    axes = np.linalg.eigh(np.cov(np.vstack(runs).T))[1][:, ::-1][:, :SOURCES].T
    return [run @ axes.T for run in runs], axes


def recurring(unmixings, runs):
    """How many of the first run's sources correlate above 0.9 with one of the second's."""
    both = np.vstack(runs).T
    correlation = np.corrcoef(*(unmixing @ both for unmixing in unmixings))[:SOURCES, SOURCES:]
    return int((np.abs(correlation).max(axis=1) > 0.9).sum())


@cache
def _dipole_fields():
    """An orthonormal basis (place, channel, 3) of the maps of each dipole on an 8 mm grid."""
    info = recording(1, 3).info
    sphere = mne.make_sphere_model("auto", "auto", info)
    grid = mne.setup_volume_source_space(sphere=sphere, pos=8.0)
    fields = mne.make_forward_solution(info, None, grid, sphere)["sol"]["data"]
    fields = (fields - fields.mean(axis=0)).reshape(len(fields), -1, 3).swapaxes(0, 1)
    return np.linalg.qr(fields[np.isfinite(fields).all(axis=(1, 2))]).Q


def dipolar(maps):
    """How many maps (source, channel) one dipole explains to within a tenth of their variance."""
    maps = maps / np.linalg.norm(maps, axis=1, keepdims=True)
    return int((((maps @ _dipole_fields()) ** 2).sum(axis=2).max(axis=0) > 0.9).sum())


def blink_left(subject, run, sources, maps):
    """The share of Fp1's power during blinks that is left after removing each source."""
    raw = recording(subject, run)
    channel = raw.ch_names.index("Fp1")
    signal = 1e6 * raw.get_data()[channel]
    slow = mne.filter.filter_data(signal, raw.info["sfreq"], None, 10)
    blinks = slow > np.quantile(slow, 0.98)
    left = signal[blinks, None] - sources[blinks] * maps[:, channel]
    return (left**2).sum(axis=0) / (signal[blinks] ** 2).sum()


@cache
def _notched(subject):
    raw = mne.io.read_raw_edf(DATA / "eegmmidb" / f"S{subject:03}R03.edf", preload=True)
    return raw.crop(tmax=raw.times[ROWS - 1]).filter(1, None).notch_filter(60).get_data()


def real_sources(seed, count=6, rows=4096):
    """One channel from each of six subjects, at unit variance, and a mixing matrix for them."""
    rng = np.random.default_rng(seed)
    sources = np.empty((rows, count))
    for source, subject in zip(sources.T, rng.permutation(SUBJECTS), strict=False):
        start = rng.integers(ROWS - rows)
        source[:] = rng.choice(_notched(subject))[start : start + rows]
    sources = (sources - sources.mean(axis=0)) / sources.std(axis=0)
    return sources, rng.standard_normal((count, count))


def odd_and_even(subject):
    """Two records in the joint principal components: of the 24 stretches of both runs, the odd
    ones and the even ones. Each is labelled as epochs. Also the axes."""
    runs, axes = two_runs(subject)
    stretches = np.arange(2 * ROWS).reshape(24, -1)
    index = pd.MultiIndex.from_product([range(12), range(ROWS // 12)], names=["epoch", "time"])
    rows = [stretches[first::2].ravel() for first in (0, 1)]
    return [pd.DataFrame(np.vstack(runs)[at], index) for at in rows], axes
