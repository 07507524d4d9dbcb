"""MNE's Raw, Epochs and Evoked: which channels to take, their values, and the way back."""

import sys
from typing import Any

import numpy as np
import pandas as pd

from bica.data.limits import require_memory

UNFILTERED = (
    "The recording has not been high-pass filtered, so slow drifts will use up sources. Filter it "
    "first, as with raw.filter(1, None) or --high-pass 1."
)


def is_recording(X: Any) -> bool:
    mne = sys.modules.get("mne")  # whoever holds a recording has imported MNE already
    return mne is not None and isinstance(X, mne.io.BaseRaw | mne.BaseEpochs | mne.Evoked)


def picked_channels(info: Any, picks: Any) -> list[int]:
    """The positions of the channels that MNE's own ICA would fit.

    Bad channels and MEG reference channels are among them only if `picks` names or numbers them.
    """
    import mne

    def of_types(picks: Any) -> set[int]:
        return set().union(*mne.channel_indices_by_type(info, picks).values())

    wanted = [] if picks is None or isinstance(picks, slice) else np.atleast_1d(picks).tolist()
    by_type = picks is None or any(isinstance(x, str) and x not in info.ch_names for x in wanted)
    try:
        chosen = of_types("data" if picks is None else picks)
    except (ValueError, IndexError, TypeError) as error:
        if picks is not None:
            raise ValueError(f"picks={picks!r} does not fit this recording: {error}") from error
        chosen = set()
    if by_type:
        chosen -= {info.ch_names.index(name) for name in info["bads"]}
        if "ref_meg" not in wanted:
            chosen -= set(mne.channel_indices_by_type(info)["ref_meg"])
    if not chosen and picks is not None:
        raise ValueError(f"picks={picks!r} matches no good channel of the recording.")
    if not chosen:
        raise ValueError(
            "The recording has no good data channel. Check info['bads'], and mark the "
            "channels to separate as EEG or MEG with set_channel_types, or name them in picks."
        )
    return sorted(map(int, chosen))


def signals(recording: Any, picks: list[int]) -> tuple[np.ndarray, pd.Index]:
    """Those channels as (rows, channels), with the rows' times. Epochs follow one another."""
    import mne

    is_epochs = isinstance(recording, mne.BaseEpochs)
    n_rows = len(recording.times) * (len(recording.events) if is_epochs else 1)
    require_memory(16 * n_rows * len(picks), "Loading the recording", "Crop or resample it.")
    with mne.use_log_level("error"):
        values = recording.get_data(picks=picks)
    if not is_epochs:
        return values.T, pd.Index(recording.times, name="time")
    levels = [recording.selection, recording.times]
    index = pd.MultiIndex.from_product(levels, names=["epoch", "time"])
    return values.transpose(0, 2, 1).reshape(-1, len(picks)), index


def bad_rows(recording: Any) -> np.ndarray:
    """The positions of the rows that are annotated as bad."""
    import mne

    if not isinstance(recording, mne.io.BaseRaw):
        return np.zeros(0, int)
    # A blank recording with the same annotations, because the channels may hold NaN of their own.
    info = mne.create_info(1, recording.info["sfreq"]).set_meas_date(recording.info["meas_date"])
    blank = np.zeros((1, recording.n_times))
    marker = mne.io.RawArray(blank, info, recording.first_samp, verbose="error")
    marker.annotations.append(
        recording.annotations.onset,
        recording.annotations.duration,
        recording.annotations.description,
    )
    return np.flatnonzero(np.isnan(marker.get_data(reject_by_annotation="NaN", verbose="error")))


def as_fitted(X: Any, fitted: Any) -> Any:
    """X or, if it is a recording that lacks projectors which were active in the Info `fitted`, a
    copy with them applied."""
    if fitted is None or not is_recording(X):
        return X
    grades = {channel["ch_name"]: channel["coil_type"] >> 16 for channel in fitted["chs"]}
    if any(grades.get(x["ch_name"]) not in (None, x["coil_type"] >> 16) for x in X.info["chs"]):
        raise ValueError(
            "The recording has another grade of gradient compensation than the one that was "
            "fitted. Make them agree with apply_gradient_compensation."
        )
    applied = [projector for projector in X.info["projs"] if projector["active"]]
    lacking = [x for x in fitted["projs"] if x["active"] and not _among(x, applied)]
    if not lacking:
        return X
    import mne

    with mne.use_log_level("error"):
        copy = _loaded_copy(X)
        copy.add_proj([x for x in lacking if not _among(x, copy.info["projs"])])
        return copy.apply_proj(projs=[x for x in copy.info["projs"] if _among(x, lacking)])


def is_referenced(info: Any) -> bool:
    """Whether the EEG has been given a new reference, directly or by a projector."""
    from mne.io.constants import FIFF

    averages = (x for x in info["projs"] if x["kind"] == FIFF.FIFFV_PROJ_ITEM_EEG_AVREF)
    return bool(info["custom_ref_applied"]) or any(x["active"] for x in averages)


def _among(projector: Any, others: list[Any]) -> bool:
    """Whether one of the others is that projector, to the precision that a FIF file keeps."""
    names, vectors = list(projector["data"]["col_names"]), projector["data"]["data"]
    return any(
        list(other["col_names"]) == names
        and other["data"].shape == vectors.shape
        and np.allclose(other["data"], vectors, atol=1e-6)
        for other in (x["data"] for x in others)
    )


def _loaded_copy(recording: Any) -> Any:
    copy = recording.copy()
    return copy if copy.preload else copy.load_data()


def with_values(recording: Any, names: list[str], values: np.ndarray) -> Any:
    """A copy of the recording whose named channels hold `values`, (rows, channels), except where
    those are NaN. Its other channels, annotations and events are unchanged."""
    import mne

    places = np.array([recording.ch_names.index(name) for name in names])
    rising = np.argsort(places)

    def replaced(old: np.ndarray) -> np.ndarray:
        new = values[:, rising].reshape(*old.shape[:-2], old.shape[-1], len(names)).mT
        return np.where(np.isnan(new), old, new)

    with mne.use_log_level("error"):
        return _loaded_copy(recording).apply_function(replaced, places[rising], channel_wise=False)


def type_scales(info: Any, means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """For each channel, the sd of all the values of its type, by which MNE's ICA divides it."""
    moments = pd.DataFrame({"mean": means, "variance": variances})
    types = moments.groupby(np.array(info.get_channel_types()))
    pooled = types["variance"].transform("mean") + types["mean"].transform("var", ddof=0)
    return np.where(pooled > 0, pooled**0.5, 1)
