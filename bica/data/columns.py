"""Sorting a file's columns into channels and row labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bica.data.cells import are_labels, find_decimal, to_number, to_numbers
from bica.data.layout import TEXT, Grid
from bica.data.tables import default_names
from bica.data.wording import counted, listed

Keys = Sequence[str | int] | str | int | None
CLOCK_NAME = re.compile(
    r"(t|time|times|timestamp|date|datetime|year|day|index|id|sample|row|frame|unnamed)([\W_].*)?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Choices:
    """What the user said about the columns."""

    columns: Keys = None
    drop: Keys = None
    index: Keys = None
    missing: Sequence[str] | None = None
    decimal: str | None = None


def transposed(grid: Grid) -> Grid:
    """Swap rows and columns. A first column of text names the channels."""
    used = (grid.cells != "").any(axis=0)
    cells, names = grid.cells[:, used], None
    labels = grid.names and [name for name, kept in zip(grid.names, used, strict=True) if kept]
    numbers, is_word = to_numbers(cells[:, 0], "," if "," in "".join(cells[:, 0]) else ".", ())
    if (labels and not labels[0]) or (is_word.any() and are_labels(cells[is_word, 0], numbers)):
        cells, names = cells[:, 1:], cells[:, 0].tolist()
    names = names or list(default_names(len(cells)))
    if labels:
        cells = np.vstack([np.array(labels[-cells.shape[1] :], dtype=TEXT), cells])
        names = ["", *names]
    return Grid(cells.T, np.empty(0), names, grid.notes, grid.separator)


def from_grid(grid: Grid, choices: Choices) -> tuple[pd.DataFrame, list[str]]:
    """Turn text cells into a frame of channels."""
    given = grid.names or [""] * grid.cells.shape[1]
    names, notes = _unique_names(given)
    labels = find_columns(choices.index, names)
    if grid.names and not given[0] and choices.index is None:
        labels = [0]  # pandas and R leave their row labels unnamed
    is_used = (grid.cells != "").any(axis=0)
    labels = [place for place in labels if is_used[place]]
    wanted = [
        place
        for place in _wanted(names, choices)
        if place not in labels and (given[place] or is_used[place])
    ]
    cells = grid.cells if len(wanted) == len(names) else grid.cells[:, wanted]
    decimal = choices.decimal or find_decimal(cells, grid.separator)
    picked = find_columns(choices.columns, names)
    read: dict[int, np.ndarray] = {}
    for place in sorted({*wanted, *labels}, key=[*labels, *wanted].index):
        column = grid.cells[:, place]
        numbers, is_word = to_numbers(column, decimal, choices.missing or ())
        if not is_word.any():
            read[place] = numbers
        elif place in labels or (place not in picked and are_labels(column[is_word], numbers)):
            read[place] = column.astype(object)
        else:
            row = int(is_word.argmax())
            where = f"Line {grid.lines[row]}" if len(grid.lines) else f"Value {row + 1}"
            is_first = row == 0 and grid.names is None
            raise ValueError(
                f"{where} has '{column[row]}' in column '{names[place]}', where a number "
                f"should be ({is_word.sum():,} such in all). Correct it, give it as the option "
                "`missing`, or name the column in `drop` or `index`."
                + " If this line names the columns, set `header` to true."
                * is_first
            )
    frame, more = _assemble(read, names, labels, picked, choices, decimal)
    return frame, [*grid.notes, *notes, *more]


def from_frame(
    frame: pd.DataFrame, choices: Choices, find_labels: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Apply the user's choices to columns that are numbers already."""
    names = [str(name) for name in frame.columns]
    labels, wanted = find_columns(choices.index, names), _wanted(names, choices)
    read = {place: frame.iloc[:, place].to_numpy() for place in [*labels, *wanted]}
    picked = find_columns(choices.columns, names) if find_labels else wanted
    chosen, notes = _assemble(read, names, labels, picked, choices, ".")
    if isinstance(chosen.index, pd.RangeIndex) and chosen.index.name is None:
        chosen.index = frame.index
    return chosen, notes


def find_columns(keys: Keys, names: list[str]) -> list[int]:
    """Find columns by name, in any letter case if that is unambiguous, or by position from 0."""
    places = []
    for key in [] if keys is None else [keys] if isinstance(keys, str | int) else keys:
        name = unicodedata.normalize("NFC", str(key).strip())
        alike = [place for place, other in enumerate(names) if other.lower() == name.lower()]
        if isinstance(key, str) and name in names:
            places.append(names.index(name))
        elif isinstance(key, str) and len(alike) == 1:
            places += alike
        elif name.isdecimal() and int(name) < len(names):
            places.append(int(name))
        else:
            raise ValueError(f"There is no column '{key}'. The columns are {listed(names)}.")
    return list(dict.fromkeys(places))


def _wanted(names: list[str], choices: Choices) -> list[int]:
    dropped = find_columns(choices.drop, names)
    picked = find_columns(choices.columns, names) or range(len(names))
    return [place for place in picked if place not in dropped]


def _unique_names(given: list[str]) -> tuple[list[str], list[str]]:
    names = [name or spare for name, spare in zip(given, default_names(len(given)), strict=True)]
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if not repeated:
        return names, []
    names = [f"{name} ({place})" if name in repeated else name for place, name in enumerate(names)]
    return names, [f"Added its position to each column named {listed(repeated)}."]


def _assemble(
    read: dict[int, np.ndarray],
    names: list[str],
    labels: list[int],
    picked: list[int],
    choices: Choices,
    decimal: str,
) -> tuple[pd.DataFrame, list[str]]:
    notes, levels, channels = [], {}, {}
    for place, column in read.items():
        name, is_text = names[place], column.dtype.kind not in "biuf"
        if place in labels or is_text or (place not in picked and _is_counter(column, name)):
            is_whole = not is_text and np.all(np.abs(column) < 2**53) and not np.any(column % 1)
            levels[name] = column.astype(int) if is_whole else column
            kind = "dates or text" if is_text else "a counter, times or labels"
            notes.append(f"Column '{name}' holds {kind}, so it is the index and not a channel.")
        else:
            channels[name] = column
    frame = pd.DataFrame(channels, dtype=float)
    if frame.empty:
        raise ValueError(f"No column of numbers is left to use as a channel. {' '.join(notes)}")
    if levels:
        index = pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels))
        frame.index = index if len(levels) > 1 else index.get_level_values(0)

    if choices.missing is None:
        _refuse_missing_codes(frame)
    codes = [to_number(code, decimal) or to_number(code, ".") for code in choices.missing or ()]
    if codes:
        frame = frame.mask(frame.isin([code for code in codes if code is not None]))
    gaps = frame.isna().sum()
    if gaps.any():
        gappy = gaps.index[gaps > 0]
        notes.append(f"Missing cells: {gaps.sum():,}, in {counted(gappy, 'channel')}.")
    return frame, notes


def _is_counter(column: np.ndarray, name: str) -> bool:
    """Whether numbers go up or down evenly, or are named like a clock and never turn back."""
    values = column[np.isfinite(column)].astype(float)
    if len(values) < max(4, len(column) / 2) or values[0] == values[-1]:
        return False
    steps = np.diff(values) * np.sign(values[-1] - values[0])
    usual = np.median(steps)
    if usual > 0 and np.mean(np.abs(steps - usual) < 1e-3 * usual) >= 0.9 and steps.min() > 0:
        return True  # perhaps with rows left out
    if steps.min() < 0:
        return False
    line = np.linspace(values[0], values[-1], len(values))
    rounding = max(steps.mean() / 2, steps[steps > 0].min() * (steps.min() == 0))
    is_rounded = len(np.unique(values)) >= 10 and np.abs(values - line).max() <= rounding
    return bool(is_rounded or CLOCK_NAME.fullmatch(name))


def _refuse_missing_codes(frame: pd.DataFrame) -> None:
    """Stop at a repeated value such as -999 that lies far from all others in its channel."""
    for name, column in frame.items():
        values = column.to_numpy()
        for code in (column.min(), column.max()):
            if not re.fullmatch(r"-99+(\.9+)?|999+(\.9+)?|-[1-9]00+", f"{code:.10g}"):
                continue
            others = values[(values != code) & ~np.isnan(values)]
            count = int((values == code).sum())
            if count >= 3 and len(np.unique(others)) > 5 and (others / code).max() < 0.5:
                raise ValueError(
                    f"Column '{name}' has {code:.10g} in {count:,} rows, far from its other "
                    f"values, like a code for a missing value. Set the option `missing` to "
                    f"{code:.10g}, or to NA if these are real measurements."
                )
