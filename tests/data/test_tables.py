"""Tables from other libraries, columns that are no channels, wide tables, and stored indexes."""

import copy
import json
import resource
from dataclasses import replace
from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
import xarray as xr
from dateutil import tz
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import ColumnTransformer
from small_fit import small_fit

import bica
from bica.data import limits
from bica.data.counters import labels_rows
from bica.data.readers import read_table
from bica.data.screening import screen

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = 600
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.laplace(size=(ROWS, 3)), columns=[*"abc"])
COUNT = np.arange(ROWS)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_other_libraries_frames_keep_their_names_and_types(convert):
    screened = screen(convert(FRAME))
    assert screened.channel_names == ("a", "b", "c")
    assert_array_equal(screened.values, FRAME)
    days = pd.date_range("2024", periods=ROWS)
    for dates in (days, days.date):
        with pytest.raises(ValueError, match="Not every column holds numbers: see 'day'"):
            screen(convert(FRAME.assign(day=dates)))


LABELS = {
    "wrapping": ("n", COUNT % 256),
    "wrapping often": ("n", COUNT % 4),
    "losing packets": ("n", np.cumsum(1 + (RNG.random(ROWS) < 0.03)) % 200),
    "jittered readings": ("ms", 1.7e9 + 0.004 * (COUNT + 0.3 * RNG.normal(size=ROWS))),
    "jittered steps": ("ms", np.cumsum(RNG.uniform(3, 5, ROWS))),
    "time in each trial": ("s", COUNT % 50 / 250),
    "shuffled subjects": ("Subject_ID", RNG.integers(1, 9, ROWS)),
    "trials": ("trial", COUNT // 3),
    "unnamed subjects": ("who", np.repeat([104, 17, 58], ROWS // 3)),
    "unnamed trials": ("k", COUNT // 20 % 5 + 1),
}


@pytest.mark.parametrize("case", LABELS)
def test_a_counter_clock_or_label_is_not_fitted(case, tmp_path):
    name, column = LABELS[case]
    frame = FRAME.assign(**{name: column})
    frame.to_csv(tmp_path / "t.csv", index=False)
    read = read_table(tmp_path / "t.csv").frame
    assert (list(read), read.index.name) == (["a", "b", "c"], name)
    screened = screen(frame)
    assert_array_equal(screened.values, FRAME)
    assert name in screened.notes[0]
    assert name in screen(frame, picks=list(frame)).kept_names


@pytest.mark.parametrize(
    "column",
    [
        np.exp(np.cumsum(0.01 + 0.003 * RNG.normal(size=ROWS))),
        np.sort(RNG.normal(size=ROWS)),
        np.sort(RNG.uniform(size=ROWS)),
        COUNT + 5 * RNG.normal(size=ROWS),
        np.round(20 * np.sin(COUNT / 40)),
        np.sign(np.sin(0.1 + COUNT / 20)),
        RNG.poisson(0.05, ROWS),
        RNG.integers(1, 6, ROWS),
    ],
)
def test_measurements_are_not_taken_for_labels(column):
    assert not labels_rows(column.astype(float), "x")


@pytest.mark.parametrize("picks", [["c", "a"], [0, 2], slice(0, 3, 2)])
def test_picks_choose_a_tables_columns_and_the_whole_table_is_still_accepted(picks):
    frame = FRAME.assign(label="text")
    expected = bica.BlockICA().fit_transform(FRAME[["a", "c"]])
    fit = bica.BlockICA(picks=picks).fit(frame)
    assert_allclose(fit.transform(frame), expected)
    assert len(fit.get_feature_names_out(list(frame))) == 2
    if picks != ["c", "a"]:
        assert_allclose(bica.BlockICA(picks=picks).fit_transform(FRAME.to_numpy()), expected)


@pytest.mark.parametrize("picks", [["z"], [7], [], 0.5])
def test_wrong_picks_are_refused(picks):
    with pytest.raises(ValueError, match="picks"):
        screen(FRAME, picks=picks)


def test_integer_labels_pass_through_a_column_transformer():
    frame = FRAME.set_axis(range(3), axis=1)
    joined = ColumnTransformer([("m", bica.MICA(restarts=0), [1, 2])]).fit(frame)
    assert list(joined.get_feature_names_out()) == ["m__mica0", "m__mica1"]


def wide():
    rng = np.random.default_rng(1)
    sources, mixing = rng.laplace(size=(62, 3)), rng.normal(size=(3, 1009))
    return sources @ mixing + 5, rng.normal(size=(62, 1009))


def test_a_wide_table_is_fitted_in_its_principal_components_given_a_count():
    signal, noise = wide()
    with pytest.raises(ValueError, match=r"transposed.*give a whole number as n_components"):
        bica.MICA().fit(signal + noise)
    fit = bica.MICA(3, restarts=0).fit(signal + noise)
    assert fit.mixing_.shape == (1009, 3) and "leading principal" in fit.notes_[0]
    # Estimating three sources in each row, and four numbers for each channel, lets that share of
    # the noise through. Standardising unequal channels costs a little more.
    error = fit.inverse_transform(fit.transform(signal + noise)) - signal
    assert error.var() < 1.2 * (3 / 1009 + 4 / 62)
    noise[3, 4] = np.nan
    with pytest.raises(ValueError, match="cannot have missing cells"):
        bica.MICA(3).fit(signal + noise)


def test_a_wide_posterior_is_saved_and_allows_for_each_channels_noise(tmp_path):
    signal, noise = wide()
    X = signal + noise
    brief = {"draws": 300, "tune": 50, "chains": 1, "progressbar": False, "random_state": 0}
    bica.BICA(3, noise="none", **brief).fit(X).save(tmp_path / "fit.nc")
    fit = bica.load(tmp_path / "fit.nc")
    assert fit.summary().verdict[0].startswith("3 sources in 1,009 channels")
    assert_array_equal(fit.remove(X, [])[0], X)
    cleaned, lower, upper = fit.remove(X, [0, 1, 2])
    assert_allclose(cleaned.var(axis=0), fit.noise_variance_, rtol=1e-3)
    assert cleaned.var(axis=0).mean() == pytest.approx(1 - 4 / 62, abs=0.03)  # 5 standard errors
    # The error of the mean is shared by all rows, so it is taken out.
    truth = noise - noise.mean(axis=0) + cleaned.mean(axis=0)
    assert ((lower < truth) & (truth < upper)).mean() > 0.87
    # No turn or scale of the sources moves a map out of the true subspace, but noise does.
    subspace = np.linalg.svd(signal - 5, full_matrices=False).Vh[:3]
    draws = fit.mixing_draws().to_numpy()[0] @ (np.eye(1009) - subspace.T @ subspace)
    assert (np.abs(draws.mean(axis=0)) < 1.645 * draws.std(axis=0)).mean() > 0.87
    assert (fit.data_.loading_error**2).mean() == pytest.approx(1 / 62, rel=0.1)


DAYS = pd.date_range("2024-03-01", periods=300)
ZONES = {
    "dateutil/Europe/Paris": "dateutil/Europe/Paris",
    "utc": tz.tzutc(),
    "offset": tz.tzoffset("local", -12_600),
    "named": timezone(timedelta(hours=2), "Summer"),
    "misnamed": timezone(timedelta(hours=2), "CET"),
    "region": "America/New_York",
}
INDEXES = {name: DAYS.tz_localize(zone) for name, zone in ZONES.items()} | {
    "early": pd.date_range("1500-01-01", periods=300, unit="s"),
    "late": pd.date_range("2300-01-01 00:00:00.25", periods=300, unit="ms", tz="UTC"),
    "fine": pd.date_range("2024", periods=300, freq="7ns").insert(1, pd.NaT)[:300],
    "spans": pd.timedelta_range(0, periods=300, freq="1000D", unit="s"),
}


def saved_with(index, path):
    fit = copy.copy(small_fit())
    fit.data_ = replace(fit.data_, index=index)
    fit.save(path)
    return path


@pytest.mark.parametrize("case", INDEXES)
def test_a_time_index_comes_back_from_a_saved_fit(few_refits, case, tmp_path):
    index = bica.load(saved_with(INDEXES[case], tmp_path / "fit.nc")).index_
    assert [*map(str, index)] == [*map(str, INDEXES[case])] and index.unit == INDEXES[case].unit


@pytest.mark.parametrize("case", ["dateutil/Europe/Paris", "utc", "offset", "named"])
def test_a_zone_that_was_saved_as_its_text_opens_with_the_right_instants(
    few_refits, case, tmp_path
):
    """That is how versions 1 and 2 hold it. The text of a named offset does not give the offset."""
    tree = xr.load_datatree(saved_with(INDEXES[case], tmp_path / "fit.nc"))
    labels = json.loads(tree["bica"].attrs["labels"]) | {"levels": [[None, str(INDEXES[case].tz)]]}
    tree["bica"].attrs["labels"] = json.dumps(labels)
    tree.to_netcdf(tmp_path / "old.nc")
    expected = INDEXES[case].tz_convert("UTC") if case == "named" else INDEXES[case]
    assert [*map(str, bica.load(tmp_path / "old.nc").index_)] == [*map(str, expected)]


@pytest.mark.skipif(not psutil.LINUX, reason="these limits are Linux's")
def test_the_memory_guard_heeds_ulimit():
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**8, before[1]))
    try:
        limits.require_memory(1e7)
        with pytest.raises(ValueError, match=r"only 0\.10 GB"):
            limits.require_memory(2e8)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.skipif(not psutil.LINUX, reason="these limits are Linux's")
@pytest.mark.parametrize("controller", ["", "memory"])
def test_the_memory_guard_heeds_an_enclosing_control_group(controller, tmp_path, monkeypatch):
    root, most, use, cached = limits._GROUP_FILES[controller]
    job = tmp_path / root / "job"
    (job / "step").mkdir(parents=True)
    files = {most: 10**8, use: 9 * 10**7, "memory.stat": f"anon 5\n{cached} {2 * 10**7}"}
    for name, text in (files | {f"step/{most}": "max"}).items():
        (job / name).write_text(f"{text}\n")
    (tmp_path / "own").write_text(f"3:cpu:/\n0:{controller}:/job/step\n")
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_GROUPS", tmp_path)
    limits.require_memory(2e7)
    with pytest.raises(ValueError, match=r"only 0\.03 GB"):
        limits.require_memory(4e7)
