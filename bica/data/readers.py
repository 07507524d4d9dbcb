"""Reading a user's file, of any supported kind, as a table of channels."""

import bz2
import gzip
import lzma
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode
from typing import IO, Any

import numpy as np
import pandas as pd

from bica.data import arrays
from bica.data.columns import Choices, Keys, find_columns, from_frame, from_grid
from bica.data.layout import Grid
from bica.data.limits import require_memory
from bica.data.recording_files import RECORDINGS, open_recording, prepare, set_positions
from bica.data.recordings import picked_channels
from bica.data.sound import read_sounds
from bica.data.tables import Table, as_table
from bica.data.wording import counted, listed
from bica.data.workbooks import read_workbook

SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
UNSUPPORTED = (
    *(".xls", ".xlsb", ".ods", ".numbers", ".json", ".nc", ".h5", ".hdf5", ".fdt", ".eeg"),
    *(".rdata", ".rda", ".rds", ".sav", ".dta", ".sas7bdat", ".pkl", ".pickle", ".arrow"),
    *(".zip", ".7z", ".tar", ".tar.gz", ".zst", ".mp3", ".flac", ".ogg", ".m4a"),
)
_FORMATS = "CSV, xlsx, Parquet, npy, npz, mat, WAV, EDF or FIF"

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class FileTable:
    """What a file holds.

    Attributes
    ----------
    frame : DataFrame of shape (rows, channels)
        Floats, with NaN for missing cells and the file's row labels as its index.
    notes : tuple of str
        Sentences on how the file was understood, to show to the user.
    sampling_rate : float or None
        In hertz, if the format records it.
    info : mne.Info or None
        Describes the channels of `frame`, if MNE read the file.
    recording : mne.io.Raw, mne.Epochs, mne.Evoked or None
        All of the file's channels, after any filtering, if MNE read it.
    """

    frame: pd.DataFrame
    notes: tuple[str, ...]
    sampling_rate: float | None = None
    info: Any = None
    recording: Any = None

    @property
    def table(self) -> Table:
        """The frame with its Info, for an estimator, which then fits every column of it."""
        return replace(as_table(self.frame), info=self.info)


def read_table(
    path: AnyPath | Sequence[AnyPath],
    *,
    columns: Keys = None,
    drop: Keys = None,
    index: Keys = None,
    transpose: bool = False,
    missing: Sequence[str | float] | str | float | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: int = 0,
    sheet: str | None = None,
    variable: str | None = None,
    high_pass: float | None = None,
    average_reference: bool = False,
    montage: str | None = None,
) -> FileTable:
    """Read a text table, xlsx, Parquet, npy, npz, mat, WAV, or a recording that MNE opens.

    Parameters
    ----------
    path : path, or a list of WAV files
        Its ending gives the format. An unknown ending means text, which may be compressed.
        Several WAV files are the channels of one recording.
    columns, drop, index : names, or positions from 0
        The only columns to use as channels; those to leave out; those that label the rows.
        By default columns of dates, text, counters, clocks and group numbers label the rows.
    transpose : bool
        The file has a row for each channel. The three options above then name its rows.
    missing : number, text or a list of them
        Codes for a missing value, besides an empty cell, NA and the like.
    separator : str, optional
        One character, "tab", or "space" for any run of blanks. Found by default.
    decimal : {".", ","}, optional
        Found by default.
    encoding : str, optional
        UTF-8 by default, with or without a byte-order mark.
    header : bool, optional
        Whether a row names the columns. Found by default.
    skip_rows : int
        Lines to ignore at the top. Titles are skipped without it.
    sheet : str, optional
        The worksheet, if several hold a table.
    variable : str, optional
        The array in an npz or mat file, if several could be the table. A struct's field is "a.b".
    high_pass : float, optional
        Filter a recording, to remove what lies below this frequency in hertz.
    average_reference : bool
        Give a recording's EEG an average reference.
    montage : str, optional
        The name of one of MNE's montages, or a file of positions. By default a recording without
        positions gets those of the 10-05 system, if its electrodes have that system's names.

    Returns
    -------
    FileTable

    Raises
    ------
    ValueError
        If the file is damaged or ambiguous, naming the cause and the option that settles it.
    OSError
        If it cannot be opened.
    """
    paths = [Path(path)] if isinstance(path, str | os.PathLike) else [*map(Path, path)]
    for each in paths:
        if not each.exists():
            raise FileNotFoundError(f"Cannot read {each}: there is no such file.")
        if each.is_dir():
            raise IsADirectoryError(f"Cannot read {each}: it is a folder.")
    codes = None if missing is None else [str(code) for code in np.atleast_1d(missing)]
    choices = Choices(columns, drop, index, codes, decimal)
    first, name = paths[0], paths[0].name.lower()
    try:
        if decimal not in (None, ".", ","):
            raise ValueError(f"`decimal` must be '.' or ',', not {decimal!r}.")
        separator = SEPARATOR_NAMES.get(separator or "", separator)
        if separator is not None and len(separator) != 1:
            raise ValueError(
                f"`separator` must be one character, 'tab' or 'space', not {separator!r}."
            )
        if len(paths) > 1 and any(each.suffix.lower() != ".wav" for each in paths):
            raise ValueError("Only WAV files can be joined as the channels of one recording.")
        if name.endswith(UNSUPPORTED):
            raise ValueError(f"bica does not read {first.suffix} files. Use {_FORMATS}.")
        if transpose and name.endswith((".wav", *RECORDINGS)):
            raise ValueError("A recording says which are its channels: leave out `transpose`.")
        if name.endswith(RECORDINGS):
            return _read_recording(first, choices, montage, high_pass, average_reference)
        if montage or high_pass is not None or average_reference:
            raise ValueError(
                "`high_pass`, `average_reference` and `montage` are for recordings that MNE "
                f"reads: {', '.join(RECORDINGS)}."
            )
        if name.endswith(".wav"):
            sound, rate, notes = read_sounds(paths)
            frame, more = from_frame(sound, choices, find_labels=False)
            return FileTable(frame, (*notes, *more), rate)
        if name.endswith((".npy", ".npz", ".mat", ".parquet", ".pq", ".feather")):
            return _read_typed(first, choices, variable, transpose)
        if name.endswith((".xlsx", ".xlsm")):
            text, notes = read_workbook(first, sheet)
            frame, more = from_grid(Grid(text, "\t", header, skip_rows), transpose, choices)
            return FileTable(frame, (*notes, *more))
        with _open_text(first, encoding) as text:
            frame, notes = from_grid(Grid(text, separator, header, skip_rows), transpose, choices)
        return FileTable(frame, tuple(notes))
    except (ValueError, LookupError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"Cannot read {listed(paths, '{}')}: {error}") from error
    except OSError as error:
        raise OSError(f"Cannot read {listed(paths, '{}')}: {error.strerror or error}") from error


@contextmanager
def _open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    opener = COMPRESSED.get(path.suffix.lower(), open)
    # The text and its cells take about 8 times the file, and compression shrinks digits 2.5 times.
    size = path.stat().st_size * (8 if opener is open else 20)
    require_memory(size, "Reading it", "Save it as .npy.")
    try:
        with opener(path, "rt", encoding=encoding or "utf-8-sig") as file:
            yield file
    except UnicodeError as error:
        raise ValueError(
            f"It is not {encoding or 'UTF-8'} text. If it is in another program's format, save it "
            f"as {_FORMATS}. If it is text, save it as UTF-8 or set the option `encoding`, for "
            "example to cp1252 or utf-16."
        ) from error


def _read_typed(path: Path, choices: Choices, variable: str | None, transpose: bool) -> FileTable:
    ending, notes = path.suffix.lower(), []
    if ending == ".npy":
        cells = arrays.read_npy(path, transpose)
    elif ending in (".npz", ".mat"):
        variables = arrays.read_npz(path) if ending == ".npz" else arrays.read_mat(path)
        cells, note = arrays.chosen_variable(variables, variable, transpose)
        notes.append(note)
    else:
        cells, labels = arrays.read_columnar(path, transpose)
        named = find_columns(choices.index, [str(name) for name in cells.columns])
        choices = replace(choices, index=[*labels, *named])
    frame, more = from_frame(cells, choices, find_labels=True)
    return FileTable(frame, (*notes, *more))


def _read_recording(
    path: Path, choices: Choices, montage: str | None, high_pass: float | None, average: bool
) -> FileTable:
    recording, notes = open_recording(path)
    import mne

    everything, types = recording.ch_names, recording.get_channel_types()
    picked = [everything[place] for place in find_columns(choices.columns, everything)]
    dropped = [everything[place] for place in find_columns(choices.drop, everything)]
    # A file of ECG alone, say, has nothing that MNE counts as data.
    picks = mode(types) if set(types) <= {"ecg", "emg", "eog", "misc", "bio", "stim"} else None
    notes += set_positions(recording, montage)
    # A dropped channel must not enter an average reference.
    recording.info["bads"] += [x for x in dropped if average and x not in recording.info["bads"]]
    names = picked or [everything[place] for place in picked_channels(recording.info, picks)]
    notes += prepare(recording, names, high_pass, average)
    table = as_table(recording, picked or None, picks=picks)
    signals = pd.DataFrame(table.values, table.index, table.names, copy=False)
    signals = signals.drop(columns=dropped, errors="ignore")
    notes += [] if picked else table.notes
    if len(table.bad_rows):
        signals.iloc[table.bad_rows] = np.nan
        notes.append(f"Marked as missing the {counted(table.bad_rows, 'row')} annotated as bad.")
    frame, more = from_frame(signals, Choices(missing=choices.missing or ()), find_labels=False)
    info = mne.pick_info(table.info, [table.names.index(name) for name in frame], verbose="error")
    return FileTable(frame, (*notes, *more), float(info["sfreq"]), info, recording)
