"""Reading a user's file, of any supported kind, as a table of channels."""

import gzip
import io
import os
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from bica.data.cells import is_number
from bica.data.columns import Choices, Keys, find_columns, from_frame, from_grid
from bica.data.layout import HEAD_ROWS, Grid
from bica.data.limits import MIN_ROWS, require_memory
from bica.data.tables import as_table, default_names
from bica.data.wording import counted, listed

RECORDINGS = (".edf", ".bdf", ".fif", ".fif.gz", ".set", ".vhdr")
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
UNSUPPORTED = (".xls", ".ods", ".npz", ".mat", ".zip", ".parquet", ".nc", ".fdt", ".json")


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
    """

    frame: pd.DataFrame
    notes: tuple[str, ...]
    sampling_rate: float | None = None
    info: Any = None


def read_table(
    path: str | os.PathLike[str],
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
) -> FileTable:
    """Read a text table (gzipped or not), xlsx, npy, WAV, or a recording that MNE opens.

    Parameters
    ----------
    path : path
        Its ending gives the format. An unknown ending means text.
    columns, drop, index : names, or positions from 0
        The only columns to use as channels; those to leave out; those that label the rows.
        By default columns of dates, text or an even counter label the rows.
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
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"Cannot read {path}: there is no such file.")
    if path.is_dir():
        raise IsADirectoryError(f"Cannot read {path}: it is a folder.")
    codes = None if missing is None else [str(code) for code in np.atleast_1d(missing)]
    choices = Choices(columns, drop, index, codes, decimal)
    name = path.name.lower()
    try:
        if decimal not in (None, ".", ","):
            raise ValueError(f"`decimal` must be '.' or ',', not {decimal!r}.")
        separator = SEPARATOR_NAMES.get(separator or "", separator)
        if separator is not None and len(separator) != 1:
            raise ValueError(
                f"`separator` must be one character, 'tab' or 'space', not {separator!r}."
            )
        if name.endswith(UNSUPPORTED):
            raise ValueError(f"bica does not read {path.suffix} files. Use CSV, xlsx or npy.")
        if transpose and name.endswith((".wav", *RECORDINGS)):
            raise ValueError("A recording says which are its channels: leave out `transpose`.")
        if name.endswith(RECORDINGS):
            return _read_recording(path, choices)
        if name.endswith(".wav"):
            return _read_wav(path, choices)
        if name.endswith(".npy"):
            frame, notes = from_frame(_read_npy(path, transpose), choices, find_labels=True)
            return FileTable(frame, tuple(notes))
        if name.endswith((".xlsx", ".xlsm")):
            text, notes = _read_workbook(path, sheet)
            frame, more = from_grid(Grid(text, "\t", header, skip_rows), transpose, choices)
            return FileTable(frame, (*notes, *more))
        with _open_text(path, encoding) as text:
            frame, notes = from_grid(Grid(text, separator, header, skip_rows), transpose, choices)
        return FileTable(frame, tuple(notes))
    except (ValueError, LookupError, EOFError, zlib.error) as error:
        raise ValueError(f"Cannot read {path}: {error}") from error
    except OSError as error:
        raise OSError(f"Cannot read {path}: {error.strerror or error}") from error


@contextmanager
def _parsing(kind: str) -> Iterator[None]:
    """Other libraries' parsers meet a damaged file with errors of every type."""
    try:
        yield
    except PermissionError, MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"It is damaged, or is not {kind} ({error}).") from error


@contextmanager
def _open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    zipped = path.suffix.lower() == ".gz"
    # The text and its cells take about 8 times the file, and gzip shrinks digits 2.5 times.
    require_memory(path.stat().st_size * (20 if zipped else 8), "Reading it", "Save it as .npy.")
    try:
        with (gzip.open if zipped else open)(path, "rt", encoding=encoding or "utf-8-sig") as file:
            yield file
    except UnicodeError as error:
        raise ValueError(
            f"It is not {encoding or 'UTF-8'} text. If it is a table, save it as UTF-8 or set "
            "the option `encoding`, for example to cp1252 or utf-16."
        ) from error


def _read_npy(path: Path, transpose: bool) -> pd.DataFrame:
    with _parsing("a NumPy array of numbers"):
        array = np.lib.format.open_memmap(path, mode="r")  # which never unpickles
    require_memory(24 * array.size, "Reading it", "Save fewer rows or channels.")
    if array.dtype.names and array.ndim == 1 and not transpose:
        return pd.DataFrame(np.array(array))
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"It holds {array.dtype} values of shape {array.shape}, and bica needs real "
            "numbers of shape (rows, channels)."
        )
    frame = pd.DataFrame(np.array(array.T if transpose else array, dtype=float), copy=False)
    return frame.set_axis(default_names(frame.shape[1]), axis=1)


def _read_wav(path: Path, choices: Choices) -> FileTable:
    from scipy.io import wavfile

    require_memory(12 * path.stat().st_size, "Reading it", "Use a shorter excerpt.")
    with _parsing("a WAV file"), warnings.catch_warnings():
        warnings.simplefilter("ignore", wavfile.WavFileWarning)  # tags and the like
        warnings.filterwarnings("error", "Reached EOF")
        rate, samples = wavfile.read(path)
        values = samples.reshape(len(samples), -1).astype(float)
    if samples.dtype.kind in "iu":
        full_scale = 2.0 ** (8 * samples.dtype.itemsize - 1)
        values = values / full_scale - (samples.dtype.kind == "u")
    times = pd.Index(np.arange(len(values)) / rate, name="time")
    sound = pd.DataFrame(values, times, default_names(values.shape[1]), copy=False)
    frame, notes = from_frame(sound, choices, find_labels=False)
    return FileTable(frame, tuple(notes), float(rate))


def _read_recording(path: Path, choices: Choices) -> FileTable:
    try:
        import mne
    except ImportError as error:
        raise ValueError("This format needs MNE. Install it with: pip install mne") from error

    with _parsing("a recording that MNE can open"), warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", RuntimeWarning)  # such as an EDF file cut short
        warnings.filterwarnings("ignore", "This filename")
        if path.name.lower().endswith(("epo.fif", "epo.fif.gz")):
            recording = mne.read_epochs(path, verbose="warning")
        else:
            try:
                recording = mne.io.read_raw(path, verbose="warning")
            except TypeError:  # how MNE says that an EEGLAB file holds epochs
                recording = mne.read_epochs_eeglab(path, verbose="warning")
        if isinstance(recording, mne.io.BaseRaw):
            recording.get_data(start=len(recording.times) - 1)  # fails if it was cut short
    picked = [recording.ch_names[i] for i in find_columns(choices.columns, recording.ch_names)]
    table = as_table(recording, picked or None)
    signals = pd.DataFrame(table.values, table.index, table.names, copy=False)
    dropped = [recording.ch_names[i] for i in find_columns(choices.drop, recording.ch_names)]
    signals = signals.drop(columns=dropped, errors="ignore")
    notes = [f"MNE warns: {doubt.message}" for doubt in doubts if doubt.category is RuntimeWarning]
    notes += [] if picked else table.notes
    if len(table.bad_rows):
        signals.iloc[table.bad_rows] = np.nan
        notes.append(f"Marked as missing the {counted(table.bad_rows, 'row')} annotated as bad.")
    frame, more = from_frame(signals, Choices(missing=choices.missing or ()), find_labels=False)
    info = mne.pick_info(table.info, [table.names.index(name) for name in frame], verbose="error")
    return FileTable(frame, (*notes, *more), float(info["sfreq"]), info)


def _read_workbook(path: Path, sheet: str | None) -> tuple[IO[str], list[str]]:
    """Give a worksheet as tab-separated text, with a line for each of its rows."""
    require_memory(30 * path.stat().st_size, "Reading it", "Save it as CSV.")
    with _parsing("an xlsx workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # styles that openpyxl does not know
        book = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="openpyxl"
        )
    if sheet is None:
        tables = [name for name, cells in book.items() if _holds_table(cells)] or list(book)[:1]
        if len(tables) > 1:
            raise ValueError(f"Sheets {listed(tables)} all hold numbers. Set the option `sheet`.")
        sheet = tables[0]
    if sheet not in book:
        raise ValueError(f"There is no sheet '{sheet}'. The sheets are {listed(book)}.")
    cells = book[sheet].replace(r"[\r\n]", " ", regex=True)
    text = io.StringIO(cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n"))
    return text, [f"Read the sheet '{sheet}'."] if len(book) > 1 else []


def _holds_table(cells: pd.DataFrame) -> bool:
    rows = cells.head(HEAD_ROWS).fillna("").to_numpy().tolist()
    return sum(any(map(is_number, row)) for row in rows) >= MIN_ROWS
