import copy
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from simulated_eeg import eeg_fit, simulated_eeg
from small_fit import small_fit

import bica
from bica.cli import main
from bica.mne_export import iclabel_classes

mne = pytest.importorskip("mne")
mne.set_log_level("error")
pytestmark = pytest.mark.filterwarnings("ignore::bica.base.DataWarning")

ANGLES = {"Fz": 90, "F4": 45, "T8": 0, "P4": -45, "Pz": -90, "P3": -135, "T7": 180, "F3": 135}


def recording(noise=0.05, types="eeg", scale=1e-5):
    sources = ["laplace", "uniform", "gamma2"]
    mixture = bica.simulate(sources, channels=8, noise=noise, rows=1500, random_state=0)
    info = mne.create_info(list(ANGLES), 100, types)
    return mne.io.RawArray(((mixture.X + 3) * scale).T, info), mixture


def assert_close(actual, desired):
    size = np.abs(desired).max(axis=-1, keepdims=True).clip(1e-300)
    np.testing.assert_allclose(actual / size, desired / size, rtol=0, atol=1e-9)


def troubled():
    """With a flat channel, a bad one, and an average reference that leaves out both."""
    raw = recording()[0]
    turns = np.radians(list(ANGLES.values()))
    places = 0.07 * np.column_stack([np.cos(turns), np.sin(turns), np.linspace(0.3, 1, 8)])
    positions = dict(zip(ANGLES, places, strict=True))
    raw.set_montage(mne.channels.make_dig_montage(positions, coord_frame="head"))
    raw.info["bads"] = ["T8", "P3"]
    raw.apply_function(lambda values: 0 * values + 1e-6, "P3")
    raw.set_eeg_reference(projection=True).apply_proj()
    raw.info["bads"] = ["T8"]
    return raw


@pytest.mark.parametrize(
    "estimator",
    [
        bica.MICA(3, random_state=0),
        bica.BICA(3, draws=10, tune=30, chains=1, n_jobs=1, random_state=0, progressbar=False),
    ],
)
def test_the_export_removes_just_what_is_excluded(estimator, tmp_path):
    raw = troubled()
    with warnings.catch_warnings(action="ignore"):
        fit = estimator.fit(raw)
    assert len(fit.kept_channels_) == 5
    ica = bica.to_mne(fit)
    ica.save(tmp_path / "fit-ica.fif")
    for each in (ica, mne.preprocessing.read_ica(tmp_path / "fit-ica.fif")):
        np.testing.assert_allclose(
            each.get_components() * each.pre_whitener_, fit.mixing_, atol=1e-15
        )
        assert_close(each.apply(raw.copy()).get_data(), raw.get_data())
        source = each.get_sources(raw).get_data()[1]
        assert np.corrcoef(source, fit.transform(raw)[:, 1])[0, 1] > 0.99
        cleaned = each.apply(raw.copy(), exclude=[1]).get_data(fit.channel_names_)
        assert_close(
            cleaned + np.outer(fit.mixing_[:, 1], source), raw.get_data(fit.channel_names_)
        )
    assert len(raw.info["projs"]) == 1 and "3 ICA components" in repr(ica)


def test_mnes_figures_work():
    raw = troubled()
    ica = bica.to_mne(bica.MICA(3, random_state=0).fit(raw), raw.info)
    assert len(ica.plot_components(show=False, res=8).axes) == 3
    assert len(ica.plot_properties(raw, picks=0, show=False)) == 1
    assert ica.get_explained_variance_ratio(raw)["eeg"] > 0.9
    plt.close("all")


def test_a_channel_marked_bad_after_referencing_changes_nothing():
    raw = recording()[0].set_eeg_reference(projection=True).apply_proj()
    raw.info["bads"] = ["Fz"]
    ica = bica.to_mne(bica.MICA(3, random_state=0).fit(raw), raw.info)
    assert_close(ica.apply(raw.copy()).get_data(), raw.get_data())


def test_teslas_count_beside_volts():
    raw, mixture = recording(0.01, 2 * ["eeg"] + 6 * ["mag"], np.repeat([1e-5, 1e-13], [2, 6]))
    ica = bica.to_mne(bica.MICA(3, random_state=0).fit(raw), raw.info)
    found = ica.get_sources(raw).get_data()
    assert np.abs(np.corrcoef(found, mixture.sources.T)[:3, 3:]).max(axis=1).min() > 0.99
    assert_close(ica.apply(raw.copy()).get_data(), raw.get_data())


def test_channels_are_matched_by_name_and_an_empty_one_is_left_alone():
    raw = recording(noise=0)[0].apply_function(lambda values: values * np.nan, "Pz")
    table = pd.DataFrame(raw.get_data().T, columns=raw.ch_names).iloc[:, ::-1]
    fit = bica.MICA(random_state=0).fit(table)
    ica = bica.to_mne(fit, raw.info)
    sources = fit.transform(table) * [0, 1, 1]
    assert_close(ica.apply(raw, exclude=[0]).get_data(), fit.inverse_transform(sources).T[::-1])


def test_epochs_go_through_the_command_line_the_plots_and_the_export(tmp_path):
    epochs = mne.make_fixed_length_epochs(recording()[0], 1, preload=True)
    epochs.save(path := tmp_path / "trials-epo.fif")
    options = ["--method", "covariance", "--blocks", "epoch", "--sources", "3"]
    assert main(["fit", str(path), *options, "--csv", str(tmp_path)]) == 0
    assert list(pd.read_csv(tmp_path / "sources.csv"))[:3] == ["epoch", "time", "source_0"]
    fit = bica.MICA(3, random_state=0).fit(epochs)
    assert bica.plots.sources(fit, epochs)[-1].xaxis.get_major_formatter()(107) == "1\n0.07"
    plt.close("all")
    assert_close(bica.to_mne(fit, epochs.info).apply(epochs.copy()).get_data(), epochs.get_data())


def test_the_export_names_its_method_and_carries_the_verdicts(tmp_path):
    fit = copy.copy(eeg_fit())
    fit.identified_ = np.array([False, True, False])
    fit.verdicts_ = fit.verdicts_.assign(verdict=["dependent", "identified", "dependent"])
    fit.groups_ = pd.DataFrame({"sources": [[0, 2]], "identified": [True]})
    bica.to_mne(fit).save(tmp_path / "fit-ica.fif")
    ica = mne.preprocessing.read_ica(tmp_path / "fit-ica.fif")
    assert (ica.method, ica.n_iter_) == ("bica", 20)
    doubted = ["unidentified", "unidentified/dependent", "group 0/identified"]
    assert ica.labels_ == {"identified": [1]} | {key: [0, 2] for key in doubted}


def test_the_export_applies_the_fits_projectors():
    raw, ica = simulated_eeg(4)[0], bica.to_mne(eeg_fit())
    assert_close(ica.apply(raw.copy()).get_data(), raw.apply_proj().get_data())


def mnes_own(raw, unmixing):
    """An ICA that MNE has fitted, with its own scale and principal axes, given that unmixing."""
    with warnings.catch_warnings(action="ignore"):
        ica = mne.preprocessing.ICA(len(unmixing), max_iter=1, rng=0).fit(raw)
    axes = ica.pca_components_[: len(unmixing)]
    ica.unmixing_matrix_ = unmixing * ica.pre_whitener_.T @ axes.T
    ica.mixing_matrix_ = np.linalg.inv(ica.unmixing_matrix_)
    return ica


def assert_same_classes(raw, fit):
    from mne_icalabel.iclabel import iclabel_label_components

    with warnings.catch_warnings(action="ignore"):
        ours, theirs = (
            iclabel_label_components(raw, ica)
            for ica in (bica.to_mne(fit), mnes_own(raw, fit.components_))
        )
    np.testing.assert_allclose(ours, theirs, atol=1e-3)  # its network is in single precision
    return ours


def test_iclabel_classifies_the_export_as_it_does_mnes_own_ica():
    raw = simulated_eeg(6)[0].apply_proj()
    with warnings.catch_warnings(action="ignore"):
        assert_same_classes(raw, bica.BlockICA(method="lagged").fit(raw))


def test_iclabels_classes_come_from_the_fits_own_data():
    from mne_icalabel import label_components

    with warnings.catch_warnings(action="ignore"):
        found = label_components(simulated_eeg()[0].apply_proj(), bica.to_mne(eeg_fit()), "iclabel")
    classes = iclabel_classes(eeg_fit())
    assert classes.idxmax(axis=1).tolist() == found["labels"]
    np.testing.assert_allclose(classes.max(axis=1), found["y_pred_proba"], atol=1e-3)


def test_the_wrong_info_is_refused():
    raw = recording()[0]
    with pytest.raises(ValueError, match="Give the recording's"):
        bica.to_mne(small_fit())
    with pytest.raises(ValueError, match="info lacks 4 channels"):
        bica.to_mne(small_fit(), raw.info)
    with pytest.raises(ValueError, match="2 unnamed channels and info has 8"):
        bica.to_mne(bica.MICA().fit(bica.simulate(random_state=0).X), raw.info)


def test_the_blink_leaves_the_eeglab_recording(real_data):
    raw = mne.io.read_raw_eeglab(real_data / "eeglab_data.set", preload=True).filter(1, None)
    ica = bica.to_mne(bica.MICA(restarts=0, random_state=0).fit(raw), raw.info)
    blink = np.abs(ica.score_sources(raw, target="FPz", l_freq=1, h_freq=10)).argmax()
    before, after = (each.get_data("FPz") for each in (raw, ica.apply(raw.copy(), exclude=[blink])))
    during = before > 150e-6
    assert abs(after[during].mean()) < 0.1 * before[during].mean()
    assert_close(ica.apply(raw.copy()).get_data(), raw.get_data())
