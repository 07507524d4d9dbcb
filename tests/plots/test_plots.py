import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from small_fit import EMPTY_ROW, NAMES, small_fit, small_table

import bica
from bica import plots
from bica.studies.nonstationary import simulate_blocks


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def labelled(axis, label):
    [artist] = [child for child in axis.get_children() if child.get_label() == label]
    return artist


def test_sources_draws_the_mean_and_its_band_with_a_gap():
    fit, table = small_fit(), small_table()
    [axis] = plots.sources(fit, which=[1], rows=slice(5, 45), prob=0.5)
    expected = fit.transform(table[5:45])[:, 1]
    expected[EMPTY_ROW - 5] = np.nan
    np.testing.assert_allclose(axis.lines[0].get_ydata(), expected)
    band = np.vstack([path.vertices for path in axis.collections[0].get_paths()])
    ends = [end.iloc[0, 1] for end in fit.source_interval(table[15:16], 0.5)]
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 10, 1]), ends)
    assert axis.xaxis.get_major_formatter()(16) == "day 1\n1h \\$_\\$"


def test_a_long_record_keeps_its_peaks_and_dates():
    fit = bica.MICA(random_state=0).fit(bica.simulate(random_state=0).X)
    X = bica.simulate(rows=200_001, random_state=1).X
    table = pd.DataFrame(X, pd.date_range("2020", periods=len(X), freq="min", tz="Asia/Tokyo"))
    axis = plots.sources(fit, table)[0]
    axis.figure.canvas.draw()
    x, y = axis.lines[0].get_data()
    source = fit.transform(X)[:, 0]
    assert len(y) <= 3000 and (y.min(), y.max()) == (source.min(), source.max())
    assert x[0] == np.datetime64("2020")


def test_mixing_draws_the_summarys_intervals_under_literal_names():
    fit = small_fit()
    axes = plots.mixing(fit, prob=0.8)
    axes[0].figure.canvas.draw()  # which fails if a name is taken for mathematics
    names = [text.get_text().replace(r"\$", "$") for text in axes[0].get_yticklabels()]
    assert names == NAMES
    ends = np.array(axes[1].collections[1].get_segments())[:, :, 0]
    np.testing.assert_allclose(ends, fit.summary(0.8).mixing.loc[1][["lower", "upper"]])


def test_mixed_units_are_standardised_and_the_label_says_so():
    X = bica.simulate(random_state=0).X * [1, 1e6]
    axes = plots.mixing(fit := bica.MICA(random_state=0).fit(X))
    weights = np.array([axis.lines[1].get_xdata() for axis in axes])
    np.testing.assert_allclose(weights, fit.mixing_.T / X.std(axis=0))
    assert "sds of the channel" in axes[0].figure.get_supxlabel()


def test_the_noisy_density_matches_the_histogram():
    fit = small_fit()
    for axis in plots.densities(fit):
        heights, edges, _ = labelled(axis, "unmixed data").get_data()
        grid, curve = labelled(axis, "with noise").get_data()
        drawn = np.interp(edges[1:], grid, np.cumsum(curve) * (grid[1] - grid[0]))
        # Kolmogorov's 0.1% bound.
        assert np.abs(drawn - np.cumsum(heights * np.diff(edges))).max() < 1.95 / 299**0.5
        assert curve.max() < labelled(axis, "learned density").get_ydata().max()


def test_densities_uses_incomplete_rows():
    table = small_table()
    table.iloc[::2, 0] = table.iloc[1::2, 1] = np.nan
    [axis] = plots.densities(small_fit(), table, which=0)
    heights, edges, _ = labelled(axis, "unmixed data").get_data()
    assert heights @ np.diff(edges) > 0.99


def test_diagnostics_draw_the_fits_own_figures():
    fit = small_fit()
    bars = plots.reliability(fit).patches
    np.testing.assert_allclose([bar.get_width() for bar in bars], fit.verdicts_["angle"])
    found, summary = fit.predictive_checks(), fit.summary()
    assert plots.dependence(fit).images[0].get_array()[0, 1] == found.dependence[0, 1]
    gaussian, quantiles = labelled(plots.checks(fit)[1], "data").get_data()
    assert np.interp(0, gaussian, quantiles) == pytest.approx(np.median(found.observed[:, 1]))

    entries = pd.concat([summary.mixing, summary.noise])
    worst = entries.iloc[entries["r_hat"].argmax()]
    [axis] = plots.traces(fit, count=1)
    assert np.mean([line.get_ydata() for line in axis.lines]) == pytest.approx(worst["mean"])


@pytest.mark.parametrize("plot", [plots.sources, plots.mixing, plots.densities, plots.checks])
def test_given_axes_are_used_and_returned(plot):
    figure, given = plt.subplots(2)
    assert list(plot(small_fit(), ax=given)) == list(given)
    assert plt.get_fignums() == [figure.number] and all(axis.has_data() for axis in given)
    with pytest.raises(ValueError, match="must hold 2 axes"):
        plot(small_fit(), ax=given[0])
    with pytest.raises(ValueError, match="from 0 to 1"):
        plot(small_fit(), which=[2])


def test_point_estimators_get_what_they_can_have():
    mixture = simulate_blocks("changing-variance", random_state=0)
    fit = bica.BlockICA().fit(mixture.X, blocks=mixture.blocks)
    assert len(plots.densities(fit, mixture.X)) == 3
    assert [bar.get_width() for bar in plots.reliability(fit).patches] == list(fit.stability_)
    with pytest.raises(ValueError, match="needs a posterior"):
        plots.checks(fit)
    with pytest.raises(ValueError, match="Give it as X"):
        plots.sources(fit)
