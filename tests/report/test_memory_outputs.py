"""Fits with lags, or without noise, in figures, the report, MNE and the command line."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from memory_fits import BRIEF, EPOCH, fitted, quietly_fitted, record
from numpy.testing import assert_allclose

import bica
from bica.cli import main
from bica.report import write_report

plt.switch_backend("agg")
SHORT = ["--draws", "10", "--tune", "20", "--chains", "1", "--jobs", "1", "--quiet", "--seed", "0"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("case", ["exact, one source", "noisy, gaps, blocks, LU"])
def test_the_report_describes_the_model_that_was_fitted(case, tmp_path):
    fit = fitted(case)[1]
    write_report(fit, "fit.html")
    page = (tmp_path / "fit.html").read_text()
    assert page.count("<img alt") == 6 + (fit.n_components_ > 1)
    assert page.count("The spectrum of source") == fit.n_components_
    assert "innovations" in page and "memory of" in page
    assert ("dashed curve" in page) == ("The noise sd, with" in page) == (fit.noise_ != "none")


def histogram_distance(axis):
    """The largest gap between the distribution functions of the histogram and the last curve."""
    heights, edges, _ = axis.patches[0].get_data()
    grid, density = axis.lines[-1].get_data()
    curve = np.interp(edges[1:], grid, density.cumsum() * (grid[1] - grid[0]))
    return np.abs((heights * np.diff(edges)).cumsum() - curve).max()


@pytest.mark.parametrize("case", ["exact, gaps, LU", "noisy, gaps, blocks, LU"])
def test_the_densities_are_drawn_over_the_innovations(case):
    data, fit = fitted(case)
    whole = pd.DataFrame(data.complete, data.X.index, data.X.columns)
    quick = bica.MICA(3, lags=2, random_state=0).fit(whole)
    for estimator, X in [(fit, None), (fit, data.X), (quick, data.X)]:
        # Kolmogorov's bound at 1%, for the 350 or more rows with no gap in their lags.
        assert max(map(histogram_distance, bica.plots.densities(estimator, X))) < 1.63 / 350**0.5
    with pytest.raises(ValueError, match="too few runs of 3 rows"):
        bica.plots.densities(fit, data.X[EPOCH - 2 : EPOCH + 2])


def raw_recording():
    mne = pytest.importorskip("mne")
    info = mne.create_info(list("abcde"), EPOCH, "eeg")
    return mne.io.RawArray(1e-5 * record(n=5, noise=0.2).complete.T, info, verbose="error")


@pytest.mark.parametrize("noise", ["none", "channel"])
def test_a_bad_span_of_a_recording_is_neither_fitted_nor_used_to_predict(noise):
    raw = raw_recording()
    raw.set_eeg_reference(verbose="error")
    raw.annotations.append(3, 1, "BAD_movement")
    spoiled = raw.copy().apply_function(lambda x: x + 1e-3 * (np.arange(len(x)) // 100 == 3))
    fit = quietly_fitted(spoiled, 3, lags=2, noise=noise, **BRIEF)
    good = fit.kept_rows_
    assert len(good) == 700
    assert_allclose(fit.score_samples(spoiled)[good], fit.score_samples(raw)[good])
    later = spoiled.copy().crop(2)  # no longer the fitted table, so only the annotation marks it
    assert_allclose(fit.score_samples(later)[200:], fit.score_samples(raw)[400:])
    assert max(map(histogram_distance, bica.plots.densities(fit))) < 1.63 / 700**0.5

    # MNE has an unmixing of its own, which must agree wherever the sources explain everything.
    sources = fit.transform(raw)
    explained = raw.copy().apply_function(
        lambda _: fit.inverse_transform(sources).T, channel_wise=False
    )
    cleaned = bica.to_mne(fit).apply(explained, exclude=[0], verbose="error").get_data().T
    assert_allclose(cleaned, fit.inverse_transform(sources * [0, 1, 1]), atol=1e-14)


def test_the_epochs_of_a_recording_are_its_stretches():
    mne = pytest.importorskip("mne")
    epochs = mne.make_fixed_length_epochs(raw_recording(), 1, preload=True, verbose="error")
    quietly_fitted(epochs, 3, lags=2, noise="none", **BRIEF).save("fit.nc")
    fit = bica.load("fit.nc")
    assert len(fit.predictive_checks().observed) == 8 * (EPOCH - 2)
    assert_allclose(fit.score_samples(epochs[3]), fit.score_samples(epochs)[300:400])
    assert bica.to_mne(fit, epochs.info).get_sources(epochs).get_data().shape == (8, 3, EPOCH)


def test_the_command_line_fits_and_reports(capsys, tmp_path):
    X = record(missing=0.02, epochs=True).X
    X.to_csv("data.csv")
    model = ["--lags", "2", "--noise", "none", "--index", "epoch,t"]
    assert main(["fit", "data.csv", *model, "--csv", "tables", *SHORT]) == 0
    printed = capsys.readouterr().out
    assert "memory of 2 rows" in printed and "no noise term" in printed
    fit = bica.load("data.nc")
    assert len(np.unique(fit.data_.epochs)) == 8
    assert_allclose(pd.read_csv("tables/sources.csv", index_col=[0, 1]), fit.transform(X))
    assert main(["report", "data.nc"]) == 0
    assert "memory of 2 rows" in (tmp_path / "data.html").read_text()


def test_the_command_line_gives_lags_to_mica(capsys):
    data = bica.simulate("autoregressive", random_state=0)
    np.save("data.npy", data.X)
    assert main(["fit", "data.npy", "--method", "mica", "--lags", "auto", "--seed", "0"]) == 0
    assert "memory of 1 row" in capsys.readouterr().out
    mixing = pd.read_csv("data-mica/mixing.csv", index_col=0).to_numpy()
    assert bica.amari_error(mixing, data.mixing) < 0.1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lags 500", "lags must be"),
        ("--lags 2 --thin 3", "needs consecutive rows"),
        ("--lags 2 --method fisher", "--lags is for"),
        ("--lags auto --method lagged", "--lags is for"),
        ("--noise none --method mica", "Only --method bica takes --noise"),
    ],
)
def test_the_command_line_refuses_what_cannot_be_fitted(flags, message, capsys):
    record(rows=200).X.to_csv("data.csv", index=False)
    assert main(["fit", "data.csv", *flags.split()]) == 1
    assert message in capsys.readouterr().err
