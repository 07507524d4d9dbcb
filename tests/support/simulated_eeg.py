"""A short simulated EEG with a blink, an alpha rhythm and a muscle, and one shared fit of it."""

import warnings
from functools import cache

import mne
import numpy as np
from scipy import signal

import bica

RATE = 100
ELECTRODES = ["Fp1", "Fp2", "F3", "F4", "T7", "Cz", "T8", "P3", "P4", "O1", "O2"]
CENTRES = {"blink": "Fp1", "alpha": "O2", "muscle": "T7"}


def simulated_eeg(seconds=20):
    """A Raw with a trigger channel and an inactive average reference, and its sources."""
    rng, rows = np.random.default_rng(0), seconds * RATE
    blinks = np.convolve(np.arange(rows) % 311 == 150, np.hanning(30), "same")
    pole = 0.97 * np.exp(2j * np.pi * 10 / RATE)
    alpha = signal.lfilter([1], np.poly([pole, pole.conjugate()]).real, rng.laplace(size=rows))
    muscle = np.diff(rng.normal(size=rows + 1)) * np.where(np.arange(rows) % 700 < 150, 1, 0.2)
    sources = np.array(
        [x / x.std() for x in (blinks + 0.02 * rng.normal(size=rows), alpha, muscle)]
    )
    info = mne.create_info([*ELECTRODES, "trigger"], RATE, ["eeg"] * len(ELECTRODES) + ["stim"])
    info.set_montage("colin27_1020")
    places = {channel["ch_name"]: channel["loc"][:3] for channel in info["chs"]}
    distances = [
        [np.linalg.norm(places[name] - places[centre]) for centre in CENTRES.values()]
        for name in ELECTRODES
    ]
    mixing = np.exp(-((np.array(distances) / 0.08) ** 2)) * [30, 15, 8]
    volts = 1e-6 * (mixing @ sources + 0.5 * rng.normal(size=(len(ELECTRODES), rows)))
    raw = mne.io.RawArray(np.vstack([volts, np.arange(rows) % 200 == 0]), info, verbose="error")
    return raw.set_eeg_reference(projection=True, verbose="error"), sources


@cache
def eeg_fit():
    """Fitted with the projector applied."""
    raw = simulated_eeg()[0].apply_proj(verbose="error")
    brief = {"draws": 20, "tune": 30, "chains": 2, "n_jobs": 1, "progressbar": False}
    with warnings.catch_warnings(action="ignore"):
        return bica.BICA(3, lags=2, noise="none", random_state=0, **brief).fit(raw)


def source_numbers(fit):
    """The fit's number for each of the simulated sources, by name."""
    raw, sources = simulated_eeg()
    agreement = np.abs(np.corrcoef(sources, fit.transform(raw).T)[:3, 3:])
    return dict(zip(CENTRES, agreement.argmax(axis=1).tolist(), strict=True))
