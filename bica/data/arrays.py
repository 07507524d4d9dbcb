"""Files of typed values, each opened by one library call: npy, npz, MATLAB, Parquet and Feather."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bica.data.limits import MIN_ROWS, require_memory
from bica.data.tables import default_names
from bica.data.wording import listed, parsing


def read_npy(path: Path, transpose: bool) -> pd.DataFrame:
    with parsing("a NumPy array of numbers"):
        array = np.lib.format.open_memmap(path, mode="r")  # which never unpickles
    return _framed(array, transpose)


def read_npz(path: Path) -> dict[str, np.ndarray]:
    with parsing("a NumPy archive"):
        archive = np.load(path, allow_pickle=False)
        size = sum(member.file_size for member in archive.zip.infolist())
    with archive:
        require_memory(3 * size, "Reading it", "Save the table alone, as .npy.")
        arrays = {}
        for name in archive.files:
            with parsing("a NumPy archive"), suppress(ValueError):  # an array that needs pickle
                arrays[name] = np.asarray(archive[name])
    return arrays


def read_mat(path: Path) -> dict[str, np.ndarray]:
    from scipy.io import loadmat

    require_memory(10 * path.stat().st_size, "Reading it", "Save the table alone.")
    with parsing("a MATLAB file up to version 7, as save(..., '-v7') writes"):
        return dict(_fields(loadmat(path, simplify_cells=True), ""))


def _fields(struct: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, np.ndarray]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray) and not name.startswith("__"):
            yield prefix + name, value


def chosen_variable(
    arrays: Mapping[str, np.ndarray], variable: str | None, transpose: bool
) -> tuple[pd.DataFrame, str]:
    """The table among a file's variables, and a note. Vectors of one length are its columns."""
    if variable is None:
        numeric = {
            name: array
            for name, array in arrays.items()
            if array.dtype.kind in "biufcV" and max(array.shape, default=0) >= MIN_ROWS
        }
        tables = [name for name, x in numeric.items() if x.squeeze().ndim > 1 or x.dtype.names]
        if not tables and len({array.size for array in numeric.values()}) == 1 and not transpose:
            columns = {name: _framed(array.ravel(), False)["x0"] for name, array in numeric.items()}
            return pd.DataFrame(columns), f"Read the variables {listed(columns)} as columns."
        if not numeric:
            raise ValueError("It holds no array of numbers that is long enough to be a table.")
        if len(candidates := tables or list(numeric)) > 1:
            raise ValueError(
                f"Variables {listed(candidates)} could each be the table. "
                "Set the option `variable`."
            )
        [variable] = candidates
    if variable not in arrays:
        raise ValueError(f"It has no array '{variable}'. Its arrays are {listed(arrays)}.")
    return _framed(arrays[variable], transpose), f"Read the variable '{variable}'."


def _framed(array: np.ndarray, transpose: bool) -> pd.DataFrame:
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


def read_columnar(path: Path, transpose: bool) -> tuple[pd.DataFrame, list[int]]:
    """The columns of a Parquet or Feather file, and the places of any that pandas saved as the
    index."""
    require_memory(10 * path.stat().st_size, "Reading it", "Save fewer rows or channels.")
    is_feather = path.suffix.lower() == ".feather"
    with parsing("a Feather file" if is_feather else "a Parquet file"):
        frame = pd.read_feather(path) if is_feather else pd.read_parquet(path)
    decimals = [name for name in frame if pd.api.types.infer_dtype(frame[name]) == "decimal"]
    frame = frame.astype(dict.fromkeys(decimals, float))
    if transpose:
        names = frame.select_dtypes(exclude="number").columns.tolist()
        if len(names) > 1:
            raise ValueError(f"Only one column can name the channels, unlike {listed(names)}.")
        frame = (frame.set_index(names) if names else frame).T
    if isinstance(frame.index, pd.RangeIndex):
        return frame.reset_index(drop=True), []
    # The index goes last, so that the columns keep the positions that the user sees.
    labels = frame.index.to_frame(index=False)
    if frame.index.names == [None]:
        labels.columns = ["row"]
    whole = pd.concat([frame.reset_index(drop=True), labels], axis=1)
    return whole, list(range(frame.shape[1], whole.shape[1]))
