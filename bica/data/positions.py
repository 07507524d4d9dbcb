"""Where a recording's sensors lie."""

import re
from typing import Any

import numpy as np

_TEMPLATE = "colin27_1005"
# What EDF files put round an electrode's name, as in "EEG Fp1-REF" or "Cz..".
_DECORATION = re.compile(r"^eeg[ _-]*|-(ref|le|avg|car|[am][12])$|\.+$", re.IGNORECASE)
LEAST_SENSORS = 4  # that a map can be drawn from


def are_placed(info: Any) -> np.ndarray:
    """Marks the channels that have a position."""
    places = np.array([channel["loc"][:3] for channel in info["chs"]])
    return np.isfinite(places).all(axis=1) & places.any(axis=1)


def with_template_positions(info: Any) -> Any:
    """A copy of the Info with standard positions for its EEG electrodes, if it has none and most
    of their names are those of the 10-05 system. Otherwise the Info itself."""
    import mne

    eeg = mne.pick_types(info, eeg=True, exclude=[])
    if len(eeg) < LEAST_SENSORS or are_placed(info)[eeg].any():
        return info
    montage = _renamed(mne.channels.make_standard_montage(_TEMPLATE), info)
    if 2 * len(set(montage.ch_names) & {info.ch_names[place] for place in eeg}) <= len(eeg):
        return info
    return info.copy().set_montage(montage, on_missing="ignore", verbose="error")


def named_montage(name: str, info: Any) -> Any:
    """One of MNE's montages, or that in a file, with the recording's spelling of its names."""
    import mne

    if name in mne.channels.get_builtin_montages():
        montage = mne.channels.make_standard_montage(name)
    else:
        try:
            montage = mne.channels.read_custom_montage(name)
        except (OSError, ValueError) as error:
            raise ValueError(
                f"`montage` must be a file of positions or one of MNE's montages, such as "
                f"biosemi64, unlike {name!r}: {error}"
            ) from error
    if not set(_renamed(montage, info).ch_names) & set(info.ch_names):
        raise ValueError(f"The montage {name} names none of the recording's channels.")
    return montage


def _renamed(montage: Any, info: Any) -> Any:
    spelling = {_DECORATION.sub("", name).lower(): name for name in info.ch_names}
    montage.ch_names = [
        name if name in info.ch_names else spelling.get(name.lower(), name)
        for name in montage.ch_names
    ]
    return montage
