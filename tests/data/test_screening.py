import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bica
from bica.data.limits import MAX_CHANNELS, MAX_SOURCES, check_shape, require_memory
from bica.data.screened import Screened
from bica.data.screening import screen

MIXING = np.array(
    [
        [1, 0.5, -0.3, 0.8, -0.9, 0.1],
        [0.2, -1, 0.7, 0.6, 0.1, -0.5],
        [-0.6, 0.3, 1, -0.2, -0.7, 0.2],
    ]
)


def clean(seed=0, n_rows=2000):
    rng = np.random.default_rng(seed)
    sources = rng.laplace(size=(n_rows, 3)) / np.sqrt(2)
    return sources @ MIXING + 0.05 * rng.normal(size=(n_rows, 6))


def with_cells(X, where, value):
    X = X.copy()
    X[where] = value
    return X


def referenced(X):
    return X - X.mean(axis=1, keepdims=True)


def with_gaps(X, share):
    return with_cells(X, np.random.default_rng(1).random(X.shape) < share, np.nan)


ROWS = [10, 700, 1500]
# How to spoil the data, and what the notes must then say.
TROUBLE = {
    "average reference": (referenced, "rank 5"),
    "reference, then float32": (lambda X: referenced(X).astype("f4"), "rank 5"),
    "reference, offset, float32": (lambda X: (referenced(X) + 4000).astype("f4"), "rank 5"),
    "reference taken in float32": (lambda X: referenced((X + 4000).astype("f4")), "rank 5"),
    "reference, three decimals": (lambda X: referenced(X).round(3), "rank 5"),
    "mean of two": (lambda X: np.c_[X, X[:, 1:3].mean(1)], "('x6' follows from 'x1', 'x2')"),
    "duplicate": (lambda X: np.c_[X, X[:, 4]], "('x6' follows from 'x4')"),
    "constant first": (lambda X: np.c_[np.zeros(2000), X], "constant channel: 'x0'"),
    "constant last": (lambda X: np.c_[X, np.full(2000, 0.1)], "constant channel: 'x6'"),
    "tiny": (lambda X: X * 1e-13, None),
    "mixed units": (lambda X: X * np.repeat([1e-13, 1e-5], 3), None),
    "int16": (lambda X: (X * 3000).astype("i2"), None),
    "float32": (lambda X: X.astype("f4"), None),
    "offset": (lambda X: X + 4000, None),
    "spiked cell": (lambda X: with_cells(X, (123, 2), 1000), "direction: 123."),
    "spiked rows": (
        lambda X: with_cells(X, ROWS, 200 * np.random.default_rng(2).normal(size=(3, 6))),
        "direction: 10, 700, 1500.",
    ),
    "spike hiding a reference": (lambda X: with_cells(referenced(X), (5, 0), 1000), "rank 5"),
    "padding": (lambda X: np.r_[X, np.zeros((300, 6))], "identical: 2000 to 2299."),
    "padding far off": (lambda X: np.r_[X + 4000, np.zeros((2, 6))], "2000 to 2001."),
    "10% missing": (lambda X: with_gaps(X, 0.1), "only complete rows"),
    "40% missing": (lambda X: with_gaps(X, 0.4), "only complete rows"),
    "missing row": (lambda X: with_cells(X, 9, np.nan), "every cell missing: 9."),
    "missing block": (lambda X: with_cells(X, np.s_[100:400, :3], np.nan), "rows: 100 to 399."),
    "missing channel": (lambda X: np.c_[X, np.full(2000, np.nan)], "channel: 'x6'"),
}


@pytest.fixture(scope="module")
def clean_sources():
    return bica.MICA(3, random_state=0).fit_transform(clean())


# With 40% of cells missing about 90 rows are complete, too few for any point estimator.
@pytest.mark.parametrize("name", [name for name in TROUBLE if name != "40% missing"])
def test_troublesome_input_gives_the_same_sources(name, clean_sources):
    X = TROUBLE[name][0](clean())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Set aside|The data has rank")
        fit = bica.MICA(3, random_state=0).fit(X)
    rows = fit.kept_rows_
    sources = fit.transform(X)[rows]
    correlation = np.abs(np.corrcoef(sources.T, clean_sources[rows].T)[:3, 3:])
    assert correlation.max(axis=0).min() > 0.98
    error = np.abs(fit.inverse_transform(sources) - X[rows])
    spread = np.std(X[rows].astype(float), axis=0)
    assert not np.any(error.mean(axis=0) > 0.2 * spread + 1e-12 * np.abs(fit.mean_))


@pytest.mark.parametrize("name", TROUBLE)
def test_what_is_set_aside_is_named_and_recoverable(name):
    spoil, note = TROUBLE[name]
    X = spoil(clean())
    screened = screen(X)
    assert note in " ".join(screened.notes) if note else not screened.notes
    rebuilt = screened.values @ screened.expansion + screened.offset
    np.testing.assert_allclose(rebuilt, X[screened.rows], atol=5e-3 * screened.values.std(0).min())
    assert screened.values.dtype == np.float64
    assert not screen(screened.values).notes


@given(st.integers(0, 2**32), st.integers(1, 6), st.integers(0, 5), st.sampled_from(["f4", "f8"]))
def test_the_rank_is_found_in_any_units(seed, rank, extra, dtype):
    rng = np.random.default_rng(seed)
    X = rng.laplace(size=(200, rank)) @ rng.normal(size=(rank, rank + extra))
    X = ((X + rng.normal(size=rank + extra)) * 10.0 ** rng.integers(-15, 15, rank + extra)).astype(
        dtype
    )
    screened = screen(X)
    assert screened.values.shape == (200, rank)
    error = screened.values @ screened.expansion + screened.offset - X
    assert np.all(np.abs(error) < 1e-3 * X.std(axis=0, dtype=float))


def test_faint_noise_and_small_counts_are_not_dependence():
    rng = np.random.default_rng(0)
    assert not screen(rng.laplace(size=(500, 3)) @ MIXING + 1e-4 * rng.normal(size=(500, 6))).notes
    assert not screen(np.round(2 * clean())).notes


def test_silence_at_the_end_of_a_sparse_signal_is_not_padding():
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(2000, 3)) * (rng.random((2000, 3)) < 0.05)
    sources[-15:] = 0
    assert not screen(sources @ MIXING[:, :3]).notes


def test_with_missing_allowed_only_empty_rows_and_channels_go():
    X = with_cells(with_gaps(clean(), 0.4), np.s_[:, 2], np.nan)
    screened = screen(X, allow_missing=True)
    assert list(screened.channels) == [0, 1, 3, 4, 5]
    np.testing.assert_array_equal(screened.rows, np.flatnonzero(~np.isnan(X).all(axis=1)))
    np.testing.assert_array_equal(screened.values, X[screened.rows][:, screened.channels])


def test_a_duplicate_is_found_without_any_complete_row_and_fills_its_twins_gaps():
    X = np.random.default_rng(0).laplace(size=(1000, 40))
    X[:, 39] = 2 * X[:, 33] + 1
    gappy = with_gaps(X, 0.3)
    screened = screen(gappy, allow_missing=True)
    assert list(screened.channels) == list(range(39))
    seen = ~np.isnan(gappy[:, [33, 39]]).all(axis=1)
    np.testing.assert_allclose(screened.values[:, 33], np.where(seen, X[:, 33], np.nan))


@pytest.mark.parametrize(
    ("X", "n_components", "message"),
    [
        (clean().T, None, r"looks transposed.*X\.T"),
        (clean(), 7, "more than the rank of the data, which is 6"),
        (referenced(clean()), 6, "at most 5.*'x5' follows from"),
        (clean()[:7], None, "Too few rows.*at least 10"),
        (with_cells(clean(), (3, 1), -np.inf), None, "infinite.*row 3 of channel 'x1'"),
        (with_gaps(clean(), 0.8), None, "Too few rows are left.*BICA can use"),
        (np.ones((50, 2)), None, "No channel varies"),
        (np.full((50, 2), np.nan), None, "all NaN"),
        (pd.DataFrame(clean()).assign(day="Monday"), None, "'day'.*set_index"),
        (pd.DataFrame(clean(), columns=list("abcdea")), None, "named 'a'"),
        *[(clean(), count, "n_components must be") for count in (0, -1, 2.5, True, "3", "None")],
    ],
)
def test_errors_name_the_cause_and_the_cure(X, n_components, message):
    with pytest.raises(ValueError, match=message):
        screen(X, n_components)


def test_limits_lie_above_real_use_and_are_enforced():
    check_shape(1_000_000, 306)
    with pytest.raises(ValueError, match="limit is 2,048"):
        check_shape(10_000, MAX_CHANNELS + 1)
    with pytest.raises(ValueError, match=r"X\[::3\]"):
        check_shape(250_000_000, 2)
    with pytest.raises(ValueError, match="limit is 512"):
        screen(np.random.default_rng(0).normal(size=(700, MAX_SOURCES + 1)))
    with pytest.raises(ValueError, match=r"Sampling needs about 1,000,000.00 GB.*Draw less"):
        require_memory(1e15, "Sampling", "Draw less.")


def test_a_long_table_costs_little_more_than_one_copy_and_is_left_unchanged():
    X = np.random.default_rng(0).random((150_000, 64))
    X[99_999, 5] = 1000
    tracemalloc.start()
    screened = screen(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * X.nbytes
    assert screened.notes[0].endswith(": 99999.")
    assert X[99_999, 5] == 1000


def test_masked_and_nullable_cells_are_missing():
    masked = np.ma.masked_array(clean(), with_cells(np.zeros((2000, 6), bool), (4, 1), True))
    nullable = pd.DataFrame(clean()).astype({1: "Float64", 2: object})
    nullable.iloc[4, 1:3] = pd.NA
    assert 4 not in screen(masked).rows
    assert 4 not in screen(nullable).rows


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(50),
        pd.date_range("2024-03-30", periods=50, freq="h", tz="Europe/Rome", name="when", unit="ns"),
        pd.MultiIndex.from_product([["é", "b"], np.arange(25) / 4], names=["site", "time"]),
    ],
)
def test_survives_a_netcdf_file(index, tmp_path):
    screened = screen(pd.DataFrame(clean(n_rows=50), index, list("abcdeµ")).assign(flat=1.0))
    screened.to_dataset().to_netcdf(tmp_path / "data.nc", engine="h5netcdf")
    loaded = Screened.from_dataset(xr.load_dataset(tmp_path / "data.nc", engine="h5netcdf"))
    assert (list(map(str, loaded.index)), loaded.index.names) == (
        list(map(str, index)),
        index.names,
    )
    for field in ("values", "rows", "channels", "channel_names", "expansion", "offset", "notes"):
        np.testing.assert_array_equal(getattr(loaded, field), getattr(screened, field))


def test_mne_recordings_give_their_good_data_channels_and_unmarked_rows():
    mne = pytest.importorskip("mne")
    X = clean() * 1e-6
    info = mne.create_info(list("abcdef"), 100, ["eeg"] * 4 + ["stim", "eog"])
    raw = mne.io.RawArray(X.T, info, verbose="error")
    raw.info["bads"] = ["b"]
    epochs = screen(mne.make_fixed_length_epochs(raw, 2, verbose="error"))
    np.testing.assert_array_equal(epochs.values, X[:, [0, 2, 3]])
    assert epochs.index[201] == (1, 0.01)

    screened = screen(raw.set_annotations(mne.Annotations([1], [2], ["BAD_move"])))
    assert list(screened.channel_names) == screened.info["ch_names"] == ["a", "c", "d"]
    np.testing.assert_array_equal(screened.values, np.r_[X[:100], X[300:]][:, [0, 2, 3]])
    assert "'b', 'e', 'f'" in screened.notes[0]
    assert "annotated as bad: 1.0 to 2.99" in screened.notes[-1]
