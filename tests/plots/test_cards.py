import copy
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from numpy.testing import assert_allclose
from scipy import signal
from simulated_eeg import CENTRES, eeg_fit, simulated_eeg, source_numbers
from small_fit import small_fit

import bica
from bica import plots
from bica.plots.profiles import Profiles
from bica.plots.ranking import ranked_cards

plt.switch_backend("agg")
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_cards_show_what_tells_a_blink_a_rhythm_and_a_muscle_apart():
    fit, numbers = eeg_fit(), source_numbers(eeg_fit())
    axes = plots.cards(fit, which=list(numbers.values()))
    assert axes.shape == (3, 4) and all(row[0].images for row in axes)
    blink, alpha, muscle = (x[y.argmax()] for x, y in (row[1].lines[0].get_data() for row in axes))
    assert blink < 3 and alpha == 10 and muscle > 30
    for name, source in numbers.items():
        assert fit.channel_names_[abs(Profiles(fit).map([source])[0]).argmax()] == CENTRES[name]
    whole, close = (abs(axis.lines[0].get_ydata()) for axis in axes[0, 2:])
    assert_allclose(whole, abs(fit.transform(simulated_eeg()[0])[:, numbers["blink"]]), atol=0.05)
    assert len(close) == 300 and close.max() > 0.9 * whole.max()


def test_a_map_is_hatched_where_it_is_uncertain():
    def hatched_area(leak):
        fit = copy.copy(eeg_fit())
        findings = replace(fit.spec_.findings, scatter=np.full((3, 3), leak))
        fit.spec_ = replace(fit.spec_, findings=findings)
        [axis] = plots.maps(fit, which=0)
        [hatching] = [x for x in axis.collections if isinstance(x, ContourSet)]
        image = axis.images[0]
        x, y = np.meshgrid(
            *(np.linspace(*ends, 64) for ends in np.reshape(image.get_extent(), (2, 2)))
        )
        inside = np.zeros(x.size, bool)
        for outline in hatching.get_paths()[0].to_polygons():
            inside ^= plt.Polygon(outline).get_path().contains_points(np.c_[x.ravel(), y.ravel()])
        assert not inside[abs(image.get_array()).argmax()]
        return inside.mean()

    assert 0 < hatched_area(0.001) < hatched_area(0.1) / 2
    with pytest.raises(ValueError, match="set_montage"):
        plots.maps(small_fit())


def test_the_spectrum_is_welchs_and_its_band_covers_the_truth():
    rows, rng = 40_000, np.random.default_rng(0)
    X = signal.lfilter([0.75**0.5], [1, -0.5], rng.laplace(size=(rows, 1)) / 2**0.5, axis=0)
    fit = bica.BlockICA(method="lagged").fit(X)
    frequencies, (power, lower, upper) = Profiles(fit, X).spectrum([0], 0.9)
    expected = signal.welch(fit.transform(X)[:, 0], nperseg=512)[1][1:-1]
    assert_allclose(power, 10 * np.log10(expected))
    truth = 10 * np.log10(1.5 / abs(1 - 0.5 * np.exp(2j * np.pi * frequencies)) ** 2)
    # Three standard errors, for the half of the frequencies that are independent.
    assert ((lower < truth) & (truth < upper)).mean() == pytest.approx(0.9, abs=0.9 / 128**0.5)


@pytest.mark.parametrize(
    ("index", "rate", "unit"),
    [
        (pd.RangeIndex(300), 1, "cycles per row"),
        (pd.Index(np.arange(300) / 8, name="time"), 8, "cycles per unit of time"),
        (pd.date_range("2024", periods=300, freq="4ms"), 250, "Hz"),
        (pd.date_range("2024", periods=300, freq="h"), 24, "cycles per day"),
        (pd.date_range("2024", periods=300, freq="MS"), 12, "cycles per year"),
    ],
)
def test_frequencies_are_in_the_units_of_the_index(index, rate, unit):
    table = pd.DataFrame(bica.simulate(rows=300, random_state=0).X, index)
    axes = plots.spectra(bica.BlockICA(method="lagged").fit(table), table)
    assert axes[0].figure.get_supxlabel() == unit
    assert axes[0].lines[0].get_xdata()[-1] == pytest.approx(rate * 18 / 37, rel=1e-3)


def with_verdicts(identified, groups):
    fit = copy.copy(eeg_fit())
    fit.identified_ = np.array(identified)
    fit.verdicts_ = fit.verdicts_.assign(variance_share=[0.5, 0.1, 0.2], group=0)
    fit.groups_ = pd.DataFrame({"sources": groups, "identified": True, "recurrence": 1.0})
    return fit


@pytest.mark.parametrize(
    ("identified", "groups", "order", "trusted"),
    [
        ([False, True, True], [], [[2], [1], [0]], 2),
        ([False, True, False], [[0, 2]], [[1], [0, 2]], 2),
        ([False] * 3, [[0, 1, 2]], [[0, 2, 1]], 0),
    ],
)
def test_trusted_cards_come_first_and_then_the_largest(identified, groups, order, trusted):
    cards = ranked_cards(with_verdicts(identified, groups))
    assert [card.sources for card in cards] == order
    assert sum(card.trusted for card in cards) == trusted


def test_a_groups_card_does_not_depend_on_how_the_group_is_divided():
    raw = simulated_eeg(6)[0]
    fit = bica.BlockICA(3, method="lagged").fit(raw)
    turned, turn = copy.copy(fit), np.array([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]])
    turned.mixing_, turned.components_ = fit.mixing_ @ turn.T, turn @ fit.components_
    first, second = Profiles(fit, raw), Profiles(turned, raw)
    assert_allclose(first.map([0, 1])[0], second.map([0, 1])[0])
    assert_allclose(first.activity([0, 1]), second.activity([0, 1]))
    assert_allclose(first.spectrum([0, 1], 0.9)[1], second.spectrum([0, 1], 0.9)[1])


def test_the_figures_of_a_fit_with_covariates_leave_their_part_out():
    X, trend = bica.simulate(rows=300, random_state=0).X, np.linspace(-1, 1, 300)[:, None]
    brief = {"draws": 10, "tune": 20, "chains": 1, "progressbar": False, "random_state": 0}
    fit = bica.BICA(2, lags=0, noise="none", **brief).fit(X + 50 * trend, covariates=trend)
    expected = fit.transform(X + 50 * trend)[:, 0]
    assert_allclose(Profiles(fit).activity([0]), expected)
    assert_allclose(plots.sources(fit, rows=slice(50))[0].lines[0].get_ydata(), expected[:50])
    assert np.ptp(plots.densities(fit)[0].get_xlim()) < 1.2 * np.ptp(expected)
