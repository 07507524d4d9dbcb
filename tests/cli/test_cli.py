import copy
import inspect
import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from simulated_eeg import eeg_fit, simulated_eeg, source_numbers
from small_fit import EMPTY_ROW, NAMES, small_fit, small_table

import bica
from bica.cli import main
from bica.cli.options import ARTEFACTS, MODEL, READING, SAMPLING
from bica.cli.outputs import claimed
from bica.data.readers import read_table
from bica.sampler.run import Runner
from bica.studies.nonstationary import simulate_blocks

SHORT = ["--draws", "20", "--tune", "30", "--chains", "2", "--jobs", "1", "--quiet", "--seed", "0"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_table().to_csv("data.csv")


@pytest.fixture
def fits(monkeypatch):
    """Stands the shared fit in for sampling, and lists the estimators that asked for it."""
    asked, fit = [], copy.deepcopy(small_fit())
    monkeypatch.setattr(bica.BICA, "fit", lambda self, X: asked.append(self) or fit)
    return asked, fit


def refusal(capsys, *arguments):
    assert main(arguments) == 1
    message = capsys.readouterr().err
    assert message.startswith("bica: error: ") and "--debug" not in message
    return message


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bica", "fit", "--help"]
    result = subprocess.run(command, cwd=Path(bica.__file__).parents[1], capture_output=True)
    assert result.returncode == 0 and b"--missing" in result.stdout
    assert not re.search(rb"\| +(pymc|matplotlib|numpy)\b", result.stderr)


def test_flags_cover_the_reader_and_match_the_estimator():
    assert {*READING, "path"} == set(inspect.signature(read_table).parameters)
    assert {*MODEL, *SAMPLING} <= set(bica.BICA().get_params())


def test_fit_from_a_file_to_every_output(capsys):
    assert (
        main(["fit", "data.csv", "--sources", "2", "--csv", "tables", "--report", "a.html", *SHORT])
        == 0
    )
    printed = capsys.readouterr()
    assert "Column 'hour' holds dates or text, so it is the index" in printed.out
    assert "2 sources in 3 channels" in printed.out and "NOT CONVERGED" in printed.out
    assert printed.err == ""

    fit, table = bica.load("data.nc"), small_table()
    sources, ends = (
        pd.read_csv(f"tables/{name}.csv", index_col=[0, 1]) for name in ("sources", "intervals")
    )
    assert sources.index.equals(table.index)
    assert sources.iloc[EMPTY_ROW].isna().all() and ends.iloc[EMPTY_ROW].isna().all()
    seen = table.notna().any(axis=1)
    np.testing.assert_allclose(sources[seen], fit.transform(table[seen]), atol=1e-6)
    upper = fit.source_interval(table[seen])[1]
    np.testing.assert_allclose(ends["source_1_upper"][seen], upper.iloc[:, 1], atol=1e-6)
    mixing = pd.read_csv("tables/mixing.csv")
    np.testing.assert_allclose(mixing["mean"], fit.mixing_.T.ravel())
    assert mixing["channel"][:2].tolist() == [NAMES[0], "'=1+1"]
    assert "data.csv" in Path("a.html").read_text()


def test_air_quality_needs_only_its_missing_code(real_data, capsys, few_refits):
    path = str(real_data / "AirQualityUCI.csv")
    assert "--missing to -200" in refusal(capsys, "fit", path)
    assert main(["fit", "--missing", "-200", path, "--sources", "3", *SHORT]) == 0
    fit = bica.load("AirQualityUCI.nc")
    assert fit.mixing_.shape == (13, 3) and fit.index_.names == ["Date", "Time"]


def test_options_reach_the_estimator(fits):
    options = "--sources 2 --prior lu --noise shared --thin 3 --max-draws 9 --tune 0 --seed 0"
    assert main(["fit", "data.csv", *options.split()]) == 0
    wanted = {"n_components": 2, "prior": "lu", "noise": "shared", "thin": 3, "max_draws": 9}
    assert fits[0][0].get_params().items() >= (wanted | {"tune": 0, "random_state": 0}).items()


def test_the_default_output_replaces_nothing(fits):
    Path("data.nc").write_text("earlier")
    assert main(["fit", "data.csv"]) == 0
    assert Path("data.nc").read_text() == "earlier" and fits[0][0].n_components == "auto"
    assert bica.load("data-2.nc").n_components_ == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("data.csv --out data.csv", "is the input"),
        ("data.csv --out here/../data.csv", "is the input"),
        ("data.csv --out soft.nc", "is the input"),
        ("data.csv --report hard.html", "is the input"),
        ("here/sources.csv --csv here", "is the input"),
        ("here/sources.csv --csv here --method mica", "is the input"),
        ("data.csv --out data.fdt", "is not a .nc file"),
        ("data.csv --out same --report here/../same", "Two outputs"),
        ("data.csv --out same --csv same", "Two outputs"),
        ("data.csv --out mixing.csv --csv .", "Two outputs"),
        ("data.csv --report absent/a.html", "does not exist"),
        ("data.csv --out here", "it is a folder"),
        ("data.csv --csv data.fdt", "takes a folder"),
        ("data.csv --method mica --out a.nc --tune 0", "Only --method bica takes --tune, --out"),
        ("data.csv --method mica --blocks 3", "takes no --blocks"),
        ("data.csv --method mica --sources 9", "--sources=9 is more than the rank"),
        ("data.csv --drop nothing", "no column 'nothing'"),
        ("data.csv data.csv", "Only WAV files"),
        ("data.csv --high-pass 1", "--high-pass, --average-reference and --montage are for"),
        ("data.csv --remove 0", "needs --cleaned"),
        ("data.csv --cleaned data.csv --remove 0", "is the input"),
        ("data.csv --cleaned a.fif --remove 0", "written as .csv"),
        ("data.csv --cleaned a.csv", "ICLabel is for recordings of EEG"),
        ("absent.csv", "no such file"),
    ],
)
def test_mistakes_are_refused_before_the_fit(arguments, cause, fits, capsys):
    Path("here").mkdir()
    Path("soft.nc").symlink_to("data.csv")
    os.link("data.csv", "hard.html")
    os.link("data.csv", "here/sources.csv")
    Path("data.fdt").write_text("samples")

    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = files()
    assert cause in refusal(capsys, "fit", *arguments.split())
    assert not fits[0] and files() == before


def test_a_disk_that_fills_keeps_the_earlier_fit_and_shows_the_summary(fits, capsys):
    Path("fit.nc").write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        status = main(["fit", "data.csv", "--out", "fit.nc"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    printed = capsys.readouterr()
    assert status == 1 and "Cannot write fit.nc" in printed.err and "2 sources" in printed.out
    assert Path("fit.nc").read_text() == "earlier"
    assert sorted(os.listdir()) == ["data.csv", "fit.nc"]


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_an_interrupted_save_keeps_the_earlier_fit(fits, monkeypatch, capsys):
    Path("fit.nc").write_text("earlier")
    monkeypatch.setattr(os, "fsync", raising(KeyboardInterrupt))
    assert main(["fit", "data.csv", "--out", "fit.nc"]) == 130
    assert capsys.readouterr().err == "bica: interrupted.\n"
    assert Path("fit.nc").read_text() == "earlier"
    assert sorted(os.listdir()) == ["data.csv", "fit.nc"]


def test_interrupted_draws_are_saved_beside_an_earlier_fit(fits):
    Path("fit.nc").write_text("earlier")
    fits[1].idata_["posterior"].attrs["stopped"] = "interrupted"
    assert main(["fit", "data.csv", "--out", "fit.nc"]) == 130
    assert Path("fit.nc").read_text() == "earlier"
    assert "interrupted" in str(bica.load("fit-2.nc").summary())


@pytest.mark.parametrize("arguments", [[], ["--out", "data.nc"]])
def test_a_fit_that_another_run_saves_meanwhile_is_not_replaced(arguments, monkeypatch):
    def fit(self, X):
        Path("data.nc").write_text("another run's")
        return small_fit()

    monkeypatch.setattr(bica.BICA, "fit", fit)
    with claimed(Path("data-2.nc")):  # by a third run, which is still writing
        assert main(["fit", "data.csv", *arguments]) == 0
    assert sorted(os.listdir()) == ["data-3.nc", "data.csv", "data.nc"]
    assert Path("data.nc").read_text() == "another run's"


def test_a_file_named_as_the_output_is_replaced(fits):
    Path("fit.nc").write_text("earlier")
    assert main(["fit", "data.csv", "--out", "fit.nc"]) == 0
    assert bica.load("fit.nc").n_components_ == 2


def test_sigterm_keeps_the_draws_so_far(monkeypatch):
    extend = Runner.extend

    def terminated(runner, total):
        extend(runner, 12)
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Runner, "extend", terminated)
    before = signal.getsignal(signal.SIGTERM)
    assert main(["fit", "data.csv", "--sources", "2", "--no-correction", *SHORT]) == 143
    assert bica.load("data.nc").posterior_.sizes["draw"] == 12
    assert signal.getsignal(signal.SIGTERM) == before


def test_a_point_estimate_leaves_no_intervals_of_earlier_sources(fits):
    quick = ["fit", "data.csv", "--csv", "tables", "--method", "lagged"]
    assert main(quick[:4]) == main(quick) == 0
    assert sorted(os.listdir("tables")) == ["mixing.csv", "sources.csv"]
    Path("tables/intervals.csv").write_text("my own")
    assert main(quick) == 0 and Path("tables/intervals.csv").exists()


def test_a_recording_is_filtered_fitted_and_written_cleaned():
    raw = simulated_eeg(8)[0]
    raw.save("a_raw.fif", verbose="error")
    options = "--high-pass 1 --sources 0.99 --noise none --lags 2 --cleaned b.fif --remove 0"
    assert main(["fit", "a_raw.fif", *options.split(), *SHORT]) == 0
    fit, cleaned = bica.load("a_raw.nc"), mne.io.read_raw("b.fif", verbose="error")
    assert fit.info_["highpass"] == cleaned.info["highpass"] == 1 and fit.n_components_ == 3
    expected = fit.remove(raw.filter(1, None, verbose="error"), [0])[0]
    np.testing.assert_allclose(cleaned.get_data(), expected.get_data(), atol=1e-10)


def test_clean_removes_by_class_only_what_is_trusted(monkeypatch, capsys):
    fit, raw = copy.copy(eeg_fit()), simulated_eeg(4)[0]
    blink, alpha, muscle = source_numbers(fit).values()
    fit.identified_, fit.groups_ = np.arange(3) != muscle, fit.groups_.iloc[:0]
    classes = pd.DataFrame(0.0, range(3), ["brain", *ARTEFACTS.values()])
    for source, name in [(blink, "eye blink"), (alpha, "brain"), (muscle, "muscle artifact")]:
        classes.loc[source, name] = 0.9
    monkeypatch.setattr("bica.estimator.load", lambda path: fit)
    monkeypatch.setattr("bica.cli.clean.iclabel_classes", lambda fit: classes)
    raw.save("a_raw.fif", verbose="error")
    assert main(["clean", "fit.nc", "a_raw.fif", "--out", "b.fif"]) == 0
    assert f"also takes {muscle} for" in capsys.readouterr().out
    cleaned = mne.io.read_raw("b.fif", verbose="error").get_data()
    np.testing.assert_allclose(cleaned, fit.remove(raw, [blink])[0].get_data(), atol=1e-10)
    wrong = ["clean", "fit.nc", "a_raw.fif", "--out", "c.fif", "--remove", "3"]
    assert "numbered from 0 to 2" in refusal(capsys, *wrong)
    fit.info_ = raw.del_proj().set_eeg_reference(verbose="error").info
    assert "--average-reference" in refusal(capsys, *wrong[:-1], "0")


def test_clean_writes_a_table_as_csv():
    small_fit().save("fit.nc")
    assert main(["clean", "fit.nc", "data.csv", "--out", "b.csv", "--remove", "1"]) == 0
    expected = small_fit().remove(small_table(), [1])[0]
    np.testing.assert_allclose(pd.read_csv("b.csv", index_col=[0, 1]), expected, atol=1e-9)


def test_the_fit_outlives_a_failing_report(fits, monkeypatch, capsys):
    monkeypatch.setattr("bica.report.write_report", raising(RuntimeError("no ink")))
    assert main(["fit", "data.csv", "--report", "a.html"]) == 1
    assert "RuntimeError: no ink" in capsys.readouterr().err
    assert bica.load("data.nc").n_components_ == 2


def test_report_refuses_truncated_and_foreign_files(capsys):
    small_fit().save("whole.nc")
    Path("cut.nc").write_bytes(Path("whole.nc").read_bytes()[:20_000])
    Path("cut.html").write_text("earlier")
    assert "truncated" in refusal(capsys, "report", "cut.nc", "--out", "cut.html")
    assert "not a netCDF file" in refusal(capsys, "report", "data.csv")
    assert "is the input" in refusal(capsys, "report", "whole.nc", "--out", "whole.nc")
    assert Path("cut.html").read_text() == "earlier"


def test_blocks_come_from_a_column(capsys):
    mixture = simulate_blocks("changing-variance", random_state=0)
    table = pd.DataFrame(mixture.X, columns=[*"abc"]).assign(Trial=mixture.blocks)
    table.sample(frac=1, random_state=0).to_csv("shuffled.csv", index=False)
    assert main(["fit", "shuffled.csv", "--method", "covariance", "--blocks", "trial"]) == 0
    written = pd.read_csv("shuffled-covariance/mixing.csv", index_col=0)
    direct = bica.BlockICA().fit(mixture.X, blocks=mixture.blocks)
    assert bica.amari_error(written, direct.mixing_) < 1e-4


def test_a_point_method_prints_its_warnings_as_sentences(capsys):
    np.save("noise.npy", np.random.default_rng(0).normal(size=(400, 3)))
    assert main(["fit", "noise.npy", "--method", "lagged"]) == 0
    printed = capsys.readouterr()
    assert "not reliably separated" in printed.out and printed.err == ""


@pytest.mark.parametrize(("header", "rows"), [("true", 99), ("false", 100)])
def test_header_takes_both_answers(header, rows):
    np.savetxt("bare.txt", bica.simulate(rows=100, random_state=0).X)
    assert main(["fit", "bare.txt", "--method", "mica", "--header", header, "--csv", "out"]) == 0
    assert len(pd.read_csv("out/sources.csv")) == rows


def test_demo_sets_the_truth_beside_the_matching_estimates(capsys):
    assert main(["demo", *SHORT]) == 0
    lines = re.findall(r"x[01]((?: +-?\d\.\d+){5})", capsys.readouterr().out)
    truth, mean, lower, upper, rival = np.loadtxt(lines).T
    assert len(truth) == 4 and (lower < mean).all() and (mean < upper).all()
    assert np.abs([mean - truth, rival - truth]).max() < 0.2  # another order or sign is off by 0.5


def test_compare_writes_what_the_library_computes(capsys):
    study = "--methods fastica,JADE --cases I(c),oblique --runs 2 --rows 200 --noise 0.1 --seed 3"
    study += " --bootstrap 3"
    assert (
        main(["compare", *study.split(), "--jobs", "1", "--csv", "r.csv", "--plot", "b.svg"]) == 0
    )
    options = {"runs": 2, "rows": 200, "noise": 0.1, "bootstrap": 3, "random_state": 3}
    expected = bica.compare(["FastICA", "JADE"], ["I(c)", "oblique"], **options)
    np.testing.assert_allclose(
        pd.read_csv("r.csv")[["error", "width"]], expected[["error", "width"]]
    )
    assert "mean rank" in capsys.readouterr().out and "<svg" in Path("b.svg").read_text()
    assert "Unknown method" in refusal(capsys, "compare", "--methods", "nothing")
