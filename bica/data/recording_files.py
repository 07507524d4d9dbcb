"""Opening a file of EEG or MEG through MNE, and preparing it for a fit."""

import re
import warnings
from pathlib import Path
from statistics import mode
from typing import Any

from bica.data.positions import named_montage, with_template_positions
from bica.data.wording import parsing

RECORDINGS = (".edf", ".bdf", ".fif", ".fif.gz", ".set", ".vhdr")
# MNE takes an EDF label's first word for its type, but only if a space and a name follow it.
_TYPE_OF_LABEL = {
    "eog": r"[hv]?eog",
    "ecg": r"e[ck]g",
    "emg": r"emg",
    "misc": r"s[ap]o2|pulse|pleth|resp|temp|gsr|event|marker",
}


def open_recording(path: Path) -> tuple[Any, list[str]]:
    """The Raw, Epochs or Evoked in a file, and what MNE warned of."""
    try:
        import mne
    except ImportError as error:
        raise ValueError("This format needs MNE. Install it with: pip install mne") from error

    with parsing("a recording that MNE can open"), warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", RuntimeWarning)  # such as an EDF file cut short
        warnings.filterwarnings("ignore", "This filename")
        recording = _read(path)
        if isinstance(recording, mne.io.BaseRaw):
            recording.get_data(start=len(recording.times) - 1)  # fails if it was cut short
    if isinstance(recording, list):
        if len(recording) > 1:
            raise ValueError(f"It holds {len(recording)} averages. Save the one to use by itself.")
        [recording] = recording
    if path.suffix.lower() in (".edf", ".bdf"):
        _set_edf_types(recording, mne.io.read_raw(path, infer_types=True, verbose="error"))
    notes = [f"MNE warns: {doubt.message}" for doubt in doubts if doubt.category is RuntimeWarning]
    return recording, notes


def _read(path: Path) -> Any:
    import mne

    # A FIF file's name need not say what it holds.
    kind = mne.what(path) if path.name.lower().endswith((".fif", ".fif.gz")) else None
    if kind == "epochs":
        return mne.read_epochs(path, verbose="warning")
    if kind == "evoked":
        return mne.read_evokeds(path, verbose="warning")
    try:
        return mne.io.read_raw(path, verbose="warning")
    except TypeError:  # how MNE says that an EEGLAB file holds epochs
        return mne.read_epochs_eeglab(path, verbose="warning")


def _set_edf_types(raw: Any, inferred: Any) -> None:
    """EDF has no field for a signal's type, so go by its label, its unit and its sampling rate.

    `inferred` is the file as MNE reads it with `infer_types`, which also shortens the labels.
    """
    types = dict(zip(raw.ch_names, inferred.get_channel_types(), strict=True))
    for name in [name for name in types if types[name] == "eeg"]:
        kinds = (kind for kind, label in _TYPE_OF_LABEL.items() if re.match(label, name, re.I))
        types[name] = next(kinds, "eeg")
    header = raw._raw_extras[0]
    rates = dict(zip(raw.ch_names, header["n_samps"][header["sel"]], strict=True))
    in_volts = {name: raw._orig_units.get(name, "").endswith("V") for name in types}
    eeg = [name for name in types if types[name] == "eeg"]
    eeg = [name for name in eeg if in_volts[name]] or eeg
    usual = mode(sorted((rates[name] for name in eeg), reverse=True)) if eeg else None
    for name, kind in types.items():
        if kind == "eeg" and not (name in eeg and rates[name] >= usual):
            types[name] = "misc"
    raw.set_channel_types(types, on_unit_change="ignore", verbose="error")


def set_positions(recording: Any, montage: str | None) -> list[str]:
    """Give the recording that montage or, if it has none, any positions that its names imply."""
    if montage is not None:
        montage = named_montage(montage, recording.info)
        recording.set_montage(montage, on_missing="ignore", verbose="error")
        return []
    if (info := with_template_positions(recording.info)) is recording.info:
        return []
    recording.info = info
    return ["The file has no positions, so its electrodes got those of the 10-05 system by name."]


def prepare(recording: Any, names: list[str], high_pass: float | None, average: bool) -> list[str]:
    """Filter those channels and all data channels, and give EEG an average reference, if asked."""
    import mne

    notes = []
    with mne.use_log_level("error"):
        if (high_pass is not None or average) and not recording.preload:
            recording.load_data()
        if high_pass is not None:
            if not 0 < high_pass < (most := recording.info["sfreq"] / 2):
                raise ValueError(f"`high_pass` must lie between 0 and {most:g} Hz.")
            data = mne.pick_types(
                recording.info, True, True, seeg=True, ecog=True, dbs=True, exclude=[]
            )
            recording.filter(
                high_pass, None, sorted({*data, *map(recording.ch_names.index, names)})
            )
            notes.append(f"High-pass filtered it at {high_pass:g} Hz.")
        if average:
            if "eeg" not in recording:
                raise ValueError("`average_reference` is for EEG, and this recording has none.")
            recording.set_eeg_reference()
            notes.append("Gave the EEG an average reference.")
    return notes
