"""Spikes go and true tails stay. Run as a script to measure both error rates."""

import sys

import numpy as np
import pandas as pd
import pytest
from scipy import signal
from scipy.io import wavfile

from bica.data.spikes import find_spikes

SOURCES = {
    "Laplace": lambda rng, size: rng.laplace(size=size) / np.sqrt(2),
    "exponential": lambda rng, size: rng.exponential(size=size) - 1,
    "Student t3": lambda rng, size: rng.standard_t(3, size=size) / np.sqrt(3),
    "lognormal": lambda rng, size: rng.lognormal(size=size) / 2.16,
    "sparse, 5%": lambda rng, size: rng.normal(size=size) * (rng.random(size) < 0.05) * 4.5,
    "sparse, 1%": lambda rng, size: rng.normal(size=size) * (rng.random(size) < 0.01) * 10,
    "pulses, 1%": lambda rng, size: (rng.random(size) < 0.01) * 10.0,
}
SHAPES = [(1000, 2, 2), (2000, 3, 6), (2000, 8, 8)]  # rows, sources, channels


def mixture(rng, kind, shape):
    n_rows, n_sources, n_channels = shape
    axes = np.linalg.qr(rng.normal(size=(n_channels, n_sources)))[0]
    turn = np.linalg.qr(rng.normal(size=(n_sources, n_sources)))[0]
    mixing = turn * rng.uniform(1, 2, n_sources) @ axes.T
    noise = 0.05 * rng.normal(size=(n_rows, n_channels))
    return SOURCES[kind](rng, (n_rows, n_sources)) @ mixing + noise


def spoil(rng, X, how, size):
    rows = rng.choice(len(X), 1 if how == "one cell" else 5, replace=False)
    if how.endswith(("cell", "channel")):
        X[rows, rng.integers(X.shape[1])] = size
    else:
        X[rows] = size * (rng.normal(size=X[rows].shape) if how == "5 random rows" else 1)
    return np.sort(rows)


SPIKES = ["one cell", "5 in one channel", "5 random rows", "5 level rows"]


def spikes_in(X):
    return find_spikes(np.asarray(X, float), np.arange(len(X)), np.arange(X.shape[1]))


def false_alarms(rng, kind, shape, runs):
    return sum(len(spikes_in(mixture(rng, kind, shape))) > 0 for _ in range(runs))


def misses(rng, how, size, shape, runs):
    count = 0
    for _ in range(runs):
        X = mixture(rng, "Laplace", shape)
        rows = spoil(rng, X, how, size)
        count += not np.array_equal(spikes_in(X), rows)
    return count


@pytest.mark.parametrize("kind", SOURCES)
def test_heavy_tails_are_not_spikes(kind):
    rng = np.random.default_rng(1)
    # Three in 60 has a chance of 0.3% at a false alarm rate of 0.5%.
    assert sum(false_alarms(rng, kind, shape, 20) for shape in SHAPES) <= 2


@pytest.mark.parametrize("size", [1e3, 1e12, -1e38])
@pytest.mark.parametrize("how", SPIKES)
def test_exactly_the_spiked_rows_are_found(how, size):
    assert misses(np.random.default_rng(2), how, size, SHAPES[1], 5) == 0


@pytest.mark.parametrize("kind", ["lognormal", "sparse, 5%"])
def test_large_ordinary_rows_do_not_disguise_the_spikes_that_fall_on_them(kind):
    rng = np.random.default_rng(2)
    for _ in range(10):
        X = mixture(rng, kind, SHAPES[1])
        rows = np.argsort(-X.var(axis=1))[30:35]
        X[rows, 0] = 1e4
        assert set(rows) <= set(spikes_in(X))


def test_spikes_of_very_different_sizes_do_not_hide_each_other():
    X = mixture(np.random.default_rng(3), "Laplace", SHAPES[1])
    X[10, 0], X[20, 0], X[30], X[40, 3] = 1e3, 1e9, 1e300, 40
    assert list(spikes_in(X)) == [10, 20, 30, 40]


@pytest.mark.parametrize("missing", [0.001, 0.3])
def test_a_gap_is_not_a_spike_and_does_not_hide_one(missing):
    rng = np.random.default_rng(4)
    X = mixture(rng, "Laplace", SHAPES[1])
    X[rng.random(X.shape) < missing] = np.nan
    X[7, :2] = 1000, np.nan
    assert list(spikes_in(X)) == [7]


def real_tables(folder):
    eeg = np.fromfile(folder / "eeglab_data.fdt", "<f4").reshape(-1, 32).astype(float)
    voices = [wavfile.read(path)[1][:200_000] for path in sorted(folder.glob("speech_*.wav"))]
    air = pd.read_csv(folder / "AirQualityUCI.csv", sep=";", decimal=",", na_values=[-200])
    return {
        "EEG": eeg,
        "filtered EEG": signal.sosfiltfilt(signal.butter(4, 1, "hp", fs=128, output="sos"), eeg, 0),
        "ECG": np.loadtxt(folder / "foetal_ecg.dat")[:, 1:],
        "speech": np.transpose(voices) @ np.array([[1, 0.6, 0.3], [0.5, 1, 0.4], [0.2, 0.7, 1]]),
        "leukaemia": pd.read_csv(folder / "golub_expression.csv.gz", index_col=0).to_numpy(),
        "air": air.iloc[:9357, 2:15].dropna(how="all").to_numpy(),
    }


def test_real_sparse_signals_are_not_spikes_but_one_added_to_them_is(real_data):
    for name, X in real_tables(real_data).items():
        assert len(spikes_in(X)) == 0, name
        X = X.astype(float)
        X[1234, 1] = 1000 * np.nanstd(X[:, 1])
        assert list(spikes_in(X)) == [1234], name


if __name__ == "__main__":
    runs, rng = int(sys.argv[1]), np.random.default_rng(int(sys.argv[2]))
    print(f"Data sets in {runs} with a wrong answer, for shapes {SHAPES}")
    for kind in SOURCES:
        print(f"{kind:24}", [false_alarms(rng, kind, shape, runs) for shape in SHAPES])
    for size in (1000, 100, 30):
        for how in SPIKES:
            print(f"{how:18} {size:5}", [misses(rng, how, size, shape, runs) for shape in SHAPES])
