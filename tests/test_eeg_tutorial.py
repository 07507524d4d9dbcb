"""The tutorial's code, on a part of its recording, because the whole takes minutes to fit."""

import re
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import mne
import pytest

import bica
from bica.pilot.refits import SPLITS

PAGE = Path(__file__).parents[1] / "docs" / "eeg-tutorial.md"


@pytest.mark.filterwarnings("ignore")
def test_the_tutorial_removes_the_blinks(real_data, tmp_path, monkeypatch):
    raw = mne.io.read_raw_eeglab(real_data / "eeglab_data.set", preload=True).crop(155, 190)
    raw.pick(["FPz", "EOG1", "EOG2", "F3", "F4", "T7", "Cz", "T8", "Pz", "Oz"])
    monkeypatch.setattr(mne.io, "read_raw_eeglab", lambda path, preload: raw)
    monkeypatch.setitem(vars(bica), "BICA", partial(bica.BICA, draws=10, tune=10, chains=2))
    monkeypatch.setattr("bica.pilot.refits._INTERLEAVED", SPLITS[-1:])
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    names = {}
    exec("\n".join(re.findall(r"```py\n(.*?)```", PAGE.read_text(), re.DOTALL)), names)
    plt.close("all")
    worst = names["worst"]
    peak = names["before"][worst].argmax()
    assert names["before"][worst, peak] > 150 and abs(names["after"][worst, peak]) < 50  # µV
    assert len(mne.read_epochs("cleaned-epo.fif")) == len(names["epochs"])
