"""Arrays, DataFrames and MNE recordings as one kind of labelled table of floats."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from bica.data import recordings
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
    columns: tuple[str, ...] = ()  # the names of all a table's columns, if only some were picked
    text_names: bool = True  # False for labels such as 1, 2, which scikit-learn takes for no names


def as_table(X: Any, names: Sequence[str] | None = None, *, picks: Any = None) -> Table:
    """Label and validate X. If X names its channels, `names` picks and orders them.

    Before a fit, `picks` chooses among the channels as MNE's argument of that name does.
    """
    if isinstance(X, Table):
        return X
    if recordings.is_recording(X):
        table = _from_recording(X, names, picks)
    elif isinstance(X, pd.DataFrame):
        table = _from_frame(X, names, picks)
    elif hasattr(X, "columns"):  # polars or pyarrow, whose columns each have their own type
        labels = X.column_names if hasattr(X, "column_names") else X.columns
        table = _from_frame(pd.DataFrame({x: np.asarray(X[x]) for x in labels}), names, picks)
    else:
        table = _from_frame(pd.DataFrame(_as_floats(X), copy=False), None, picks)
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
    if isinstance(X, list | tuple) and any(map(recordings.is_recording, X)):
        raise ValueError(
            "X is a list of recordings. Give one at a time, or join them with "
            "mne.concatenate_raws or mne.concatenate_epochs."
        )
    if isinstance(X, list | tuple) and X and np.ndim(X[0]) > 1:
        raise ValueError("X is a list of tables. Give one at a time, or stack them with np.vstack.")
    if getattr(X, "ndim", 2) > 2:
        raise ValueError(
            f"X has shape {X.shape}, and bica needs (rows, channels). For (epochs, channels, "
            "times), pass mne.EpochsArray(X, info), or np.hstack(X).T to join the epochs."
        )
    if getattr(getattr(X, "dtype", None), "kind", None) == "c":
        raise ValueError(
            "Complex data not supported. Pass the real part or the magnitude, or the real and "
            "imaginary parts as separate rows: np.vstack([X.real, X.imag])."
        )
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


def _picked_columns(given: pd.Index, picks: Any) -> np.ndarray:
    """The rising positions of the columns that `picks` names, numbers or slices."""
    wanted = picks if isinstance(picks, slice) else np.atleast_1d(picks)
    if not isinstance(wanted, slice) and wanted.dtype.kind in "UO":
        if absent := [name for name in wanted if name not in given]:
            raise ValueError(f"picks names {listed(absent)}, but the columns are {listed(given)}.")
        wanted = given.get_indexer(wanted)
    try:
        places = np.unique(np.arange(len(given))[wanted])
    except IndexError, TypeError:
        places = np.zeros(0, int)
    if not len(places):
        raise ValueError(
            f"picks must name some of the {len(given):,} columns or number them from 0, unlike "
            f"{picks!r}."
        )
    return places


def _from_frame(frame: pd.DataFrame, names: Sequence[str] | None, picks: Any) -> Table:
    named = not frame.columns.equals(pd.RangeIndex(frame.shape[1]))
    text_names = all(isinstance(name, str) for name in frame.columns)
    given = pd.Index([*map(str, frame.columns)] if named else default_names(frame.shape[1]))
    columns = () if picks is None else tuple(given)
    if given.has_duplicates:
        repeated = given[given.duplicated()].unique()
        raise ValueError(f"Several channels are named {listed(repeated)}. Give each its own name.")
    if named and names is not None:
        frame, given = frame.iloc[:, _positions(list(given), names)], pd.Index(names)
    elif picks is not None:
        places = _picked_columns(given, picks)
        frame, given = frame.iloc[:, places], given[places]
    kinds = [dtype.kind for dtype in frame.dtypes]
    labels = [
        given[place]
        for place, kind in enumerate(kinds)
        if kind not in "biufc" and not _holds_numbers(frame.iloc[:, place])
    ]
    if labels:
        raise ValueError(
            f"Not every column holds numbers: see {listed(labels)}. Move dates and labels to "
            "the index with set_index, leave them out with picks, or convert them to numbers."
        )
    frame = frame.astype("Float64") if "O" in kinds else frame
    values = _as_floats(frame.to_numpy(complex if "c" in kinds else float))
    return Table(values, tuple(given), frame.index, named, columns=columns, text_names=text_names)


def _holds_numbers(column: pd.Series) -> bool:
    kind = pd.api.types.infer_dtype(column)
    return kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty")


def _from_recording(recording: Any, names: Sequence[str] | None, picks: Any) -> Table:
    import mne

    everything = recording.ch_names
    if names is None:
        places = recordings.picked_channels(recording.info, picks)
    else:
        places = _positions(everything, names)
    kept = tuple(everything[place] for place in places)
    notes = []
    if picks is None and (others := [name for name in everything if name not in kept]):
        notes.append(f"Left out {counted(others, 'bad or non-data channel')}: {listed(others)}.")
    values, index = recordings.signals(recording, places)
    info = mne.pick_info(recording.info, places, verbose="error")
    bad_rows = recordings.bad_rows(recording)
    return Table(_as_floats(values), kept, index, True, info, bad_rows, tuple(notes))
