"""Arrays, DataFrames and MNE recordings as one kind of labelled table of floats."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from bica.data.limits import require_memory
from bica.data.wording import counted, listed


@dataclass(frozen=True)
class Table:
    """A user's data, (rows, channels), with NaN for a missing cell and no infinities."""

    values: np.ndarray
    names: tuple[str, ...]
    index: pd.Index
    named: bool  # False when the names are bica's own: x0, x1, ...
    info: Any = None
    bad_rows: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))
    notes: tuple[str, ...] = ()


def as_table(X: Any, names: Sequence[str] | None = None) -> Table:
    """Label and validate X. If X names its channels, `names` picks and orders them."""
    if _is_recording(X):
        table = _from_recording(X, names)
    elif isinstance(X, pd.DataFrame):
        table = _from_frame(X, names)
    elif hasattr(X, "columns"):  # another library's data frame
        table = _from_frame(pd.DataFrame(np.asarray(X), columns=list(X.columns)), names)
    else:
        values = _as_floats(X)
        table = Table(values, default_names(values.shape[1]), pd.RangeIndex(len(values)), False)
    infinite = np.isinf(table.values)
    if infinite.any():
        rows, channels = np.nonzero(infinite)
        raise ValueError(
            f"The data holds {counted(rows, 'infinite value')} (inf), first in row "
            f"{table.index[rows[0]]} of channel '{table.names[channels[0]]}'. "
            "Correct each one, or replace it with NaN to mark it as missing."
        )
    return table


def epoch_numbers(index: pd.Index) -> np.ndarray:
    """Number each row's epoch, which the index's level "epoch" gives if it has one."""
    if "epoch" not in index.names:
        return np.zeros(len(index), int)
    return pd.factorize(index.get_level_values("epoch"))[0]


def default_names(n_channels: int) -> tuple[str, ...]:
    """Name unnamed channels as scikit-learn does."""
    return tuple(f"x{channel}" for channel in range(n_channels))


def _as_floats(X: Any) -> np.ndarray:
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    if isinstance(X, np.ndarray) and X.dtype != np.float64:
        require_memory(8 * X.size, "Converting the data to float64")
    return check_array(X, dtype=np.float64, ensure_all_finite=False, input_name="X")


def _positions(given: Sequence[str], wanted: Sequence[str]) -> list[int]:
    position = {name: place for place, name in enumerate(given)}
    absent = [name for name in wanted if name not in position]
    if absent:
        raise ValueError(
            f"The data lacks {counted(absent, 'channel')} seen in fit: {listed(absent)}. It has "
            f"{listed(given)}. Channels are matched by name: add or rename them."
        )
    return [position[name] for name in wanted]


def _from_frame(frame: pd.DataFrame, names: Sequence[str] | None) -> Table:
    named = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    given = pd.Index([str(name) for name in frame.columns])
    if given.has_duplicates:
        repeated = given[given.duplicated()].unique()
        raise ValueError(f"Several channels are named {listed(repeated)}. Give each its own name.")
    if named and names is not None:
        frame, given = frame.iloc[:, _positions(list(given), names)], pd.Index(names)
    labels = [
        name
        for place, (name, dtype) in enumerate(zip(given, frame.dtypes, strict=True))
        if dtype.kind not in "biufc" and not _holds_numbers(frame.iloc[:, place])
    ]
    if labels:
        raise ValueError(
            f"Not every column holds numbers: see {listed(labels)}. Move dates and labels to "
            "the index with set_index, drop them, or convert them with pandas.to_numeric."
        )
    if any(dtype.kind == "O" for dtype in frame.dtypes):
        frame = frame.astype("Float64")
    values = _as_floats(frame.set_axis(range(frame.shape[1]), axis=1))
    return Table(values, tuple(given) if named else default_names(len(given)), frame.index, named)


def _holds_numbers(column: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(column)
    return kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


def _is_recording(X: Any) -> bool:
    mne = sys.modules.get("mne")  # whoever holds a recording has imported MNE already
    return mne is not None and isinstance(X, mne.io.BaseRaw | mne.BaseEpochs)


def _from_recording(recording: Any, names: Sequence[str] | None) -> Table:
    import mne

    everything = recording.ch_names
    if names is None:
        by_type = mne.channel_indices_by_type(recording.info, picks="data")
        data_channels = sorted(pick for picks in by_type.values() for pick in picks)
        picks = [pick for pick in data_channels if everything[pick] not in recording.info["bads"]]
    else:
        picks = _positions(everything, names)
    if not picks:
        raise ValueError(
            "The recording has no good data channel. Check info['bads'], and mark the "
            "channels to separate as EEG or MEG with set_channel_types."
        )
    kept = tuple(everything[pick] for pick in picks)
    others = [name for name in everything if name not in kept]
    notes = [f"Left out {counted(others, 'bad or non-data channel')}: {listed(others)}."]

    is_raw = isinstance(recording, mne.io.BaseRaw)
    n_rows = len(recording.times) * (1 if is_raw else len(recording.events))
    require_memory(16 * n_rows * len(picks), "Loading the recording", "Crop or resample it.")
    signals = recording.get_data(picks=picks, verbose="error")
    marked = np.zeros(0, dtype=bool)
    if is_raw:
        values, index = signals.T, pd.Index(recording.times, name="time")
        first = recording.get_data(picks=picks[:1], reject_by_annotation="NaN", verbose="error")
        marked = np.isnan(first[0]) & ~np.isnan(signals[0])
    else:
        values = signals.transpose(0, 2, 1).reshape(-1, len(picks))
        levels = [recording.selection, recording.times]
        index = pd.MultiIndex.from_product(levels, names=["epoch", "time"])
    info = mne.pick_info(recording.info, picks, verbose="error")
    bad_rows = np.flatnonzero(marked)
    return Table(_as_floats(values), kept, index, True, info, bad_rows, tuple(notes * bool(others)))
