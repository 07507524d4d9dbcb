"""MNE's habits: picks, shares of variance, projectors, and recordings that come back as such."""

import warnings

import mne
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from simulated_eeg import ELECTRODES, eeg_fit, simulated_eeg, source_numbers

import bica
from bica.base import DataWarning
from bica.data.principal import source_count
from bica.data.screening import screen

mne.set_log_level("error")
pytestmark = pytest.mark.filterwarnings("ignore::bica.base.DataWarning")


def mixed_types():
    types = ["mag"] * 3 + ["grad"] * 3 + ["ref_meg", "eeg", "eeg", "eog"]
    rng = np.random.default_rng(0)
    values = rng.normal(size=(10, 10)) * 0.5 ** np.arange(10) @ rng.laplace(size=(10, 600))
    scales = np.repeat([1e-13, 1e-11, 1e-12, 1e-5], [3, 3, 1, 3])[:, None]
    raw = mne.io.RawArray(values * scales, mne.create_info(list("abcdefghij"), 100, types))
    raw.info["bads"] = ["b"]
    return raw.filter(1, None)


def mne_ica(raw, n_components, picks=None):
    with warnings.catch_warnings(action="ignore"):
        return mne.preprocessing.ICA(n_components, max_iter=1, rng=0).fit(raw, picks)


@pytest.mark.parametrize(
    "picks", [None, "meg", "grad", ["mag", "eog"], "data", ["b", "a", "j"], [0, 1, 4], slice(3)]
)
def test_picks_choose_the_channels_that_mnes_ica_does(picks):
    raw = mixed_types()
    assert screen(raw, picks=picks).channel_names == tuple(sorted(mne_ica(raw, 2, picks).ch_names))


@pytest.mark.parametrize("share", [0.9, 0.99, 0.999])
def test_a_share_of_the_variance_gives_mnes_count(share):
    raw = mixed_types()
    assert source_count(screen(raw, share), share) == mne_ica(raw, share).n_components_


@pytest.mark.parametrize("kind", [bica.MICA, bica.BlockICA, bica.BICA])
def test_every_estimator_takes_picks_and_a_share(kind, tmp_path):
    raw = simulated_eeg(6)[0]
    brief = {"draws": 4, "tune": 4, "chains": 1, "lags": 2, "noise": "none", "progressbar": False}
    with warnings.catch_warnings(action="ignore"):
        fit = kind(0.99, picks=slice(1, 9), **brief if kind is bica.BICA else {}).fit(raw)
    assert fit.mixing_.shape == (8, mne_ica(raw, 0.99, slice(1, 9)).n_components_)
    assert fit.info_.ch_names == ELECTRODES[1:9]
    if kind is bica.BICA:
        fit.save(tmp_path / "fit.nc")
        assert bica.load(tmp_path / "fit.nc").picks == ELECTRODES[1:9]


def test_only_unfiltered_data_draws_a_warning():
    raw = simulated_eeg(6)[0].pick("eeg")
    with pytest.warns(DataWarning, match="not been high-pass filtered"):
        bica.BlockICA(2, method="lagged").fit(raw)
    assert not screen(raw.filter(1, None)).notes


@pytest.mark.parametrize("dated", [False, True])
def test_bad_spans_are_left_out_even_if_the_first_channel_is_empty(dated):
    raw = simulated_eeg(6)[0].set_meas_date(1e9 if dated else None).crop(1)
    raw.apply_function(lambda values: values * np.nan, "Fp1")
    raw.set_annotations(mne.Annotations([1, 3], [0.5, 1], ["bad_move", "good"]))
    assert_array_equal(screen(raw).rows, np.r_[:100, 150:500])


def test_the_fits_projectors_are_applied_to_a_recording_that_lacks_them():
    raw, sources = simulated_eeg()
    expected = eeg_fit().transform(raw.copy().apply_proj())
    assert np.abs(np.corrcoef(sources, expected.T)[:3, 3:]).max(axis=1).min() > 0.98
    assert_allclose(eeg_fit().transform(raw), expected, atol=1e-9)
    assert_allclose(eeg_fit().transform(raw.copy().del_proj()), expected, atol=1e-9)
    assert not raw.proj


def test_a_projector_spans_the_channels_that_were_not_picked():
    raw = simulated_eeg(6)[0]
    epochs = mne.make_fixed_length_epochs(raw, 1)
    fit = bica.BlockICA(2, method="lagged").fit(epochs, picks=["Fp1", "T7", "O2"])
    assert_allclose(fit.transform(raw), fit.transform(epochs), atol=1e-9)


def test_a_missing_reference_is_refused():
    raw = simulated_eeg(6)[0].del_proj()
    fit = bica.BlockICA(2, method="lagged").fit(raw.copy().set_eeg_reference())
    with pytest.raises(ValueError, match="same reference"):
        fit.transform(raw)


@pytest.mark.parametrize("kind", ["raw", "epochs", "evoked"])
def test_remove_gives_back_the_kind_of_recording_that_it_was_given(kind):
    fit, raw = eeg_fit(), simulated_eeg(4)[0].apply_proj()
    raw.reorder_channels(raw.ch_names[::-1]).set_annotations(mne.Annotations([1], [1], ["note"]))
    epochs = mne.make_fixed_length_epochs(raw, 1)
    given = {"raw": raw, "epochs": epochs, "evoked": epochs.average("all")}[kind]
    before, blink = given.get_data().copy(), source_numbers(fit)["blink"]
    cleaned, lower, upper = fit.remove(given, [blink])
    assert type(cleaned) is type(given) and cleaned.ch_names == given.ch_names
    assert_array_equal(given.get_data(), before)
    assert_array_equal(cleaned.get_data("trigger"), given.get_data("trigger"))
    taken = (given.get_data(ELECTRODES) - cleaned.get_data(ELECTRODES)).swapaxes(-1, -2)
    expected = np.outer(fit.transform(given)[:, blink], fit.mixing_[:, blink])
    # The mean of a product and the product of means differ by a covariance, far inside the band.
    width = (upper.get_data() - lower.get_data()).max()
    assert_allclose(taken.reshape(expected.shape), expected, atol=width / 4)
    assert 0 < width < 0.2 * np.abs(expected).max()
    assert_array_equal(fit.remove(given, [])[0].get_data(), before)
    assert kind != "raw" or cleaned.annotations == raw.annotations


def test_a_saved_fit_keeps_its_info(tmp_path):
    eeg_fit().save(tmp_path / "fit.nc")
    loaded, raw = bica.load(tmp_path / "fit.nc"), simulated_eeg(4)[0]
    assert not mne.utils.object_diff(loaded.info_["chs"], eeg_fit().info_["chs"])
    assert_allclose(loaded.transform(raw), eeg_fit().transform(raw), atol=1e-9)
    bica.to_mne(loaded).save(tmp_path / "fit-ica.fif")
    assert mne.preprocessing.read_ica(tmp_path / "fit-ica.fif").ch_names == ELECTRODES


def test_other_input_gets_an_error_that_names_the_cure():
    raw = simulated_eeg(2)[0]
    for X, cure in [
        ([raw, raw], "concatenate_raws"),
        (np.ones((4, 11, 50)), "EpochsArray"),
        (np.ones((50, 11), complex), "real part"),
        (raw.copy().apply_hilbert(), "real part"),
    ]:
        with pytest.raises(ValueError, match=cure):
            eeg_fit().transform(X)
    with pytest.raises(ValueError, match="picks='Nose'"):
        screen(raw, picks="Nose")
