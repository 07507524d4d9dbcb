"""Sorting a file's columns into channels and row labels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bica.data.cells import MISSING_WORDS, are_labels, find_decimal, to_number
from bica.data.counters import labels_rows
from bica.data.layout import SAMPLE_ROWS, Grid
from bica.data.tables import default_names
from bica.data.wording import counted, listed

Keys = Sequence[str | int] | str | int | None


@dataclass(frozen=True)
class Choices:
    """What the user said about the columns."""

    columns: Keys = None
    drop: Keys = None
    index: Keys = None
    missing: Sequence[str] | None = None
    decimal: str | None = None


def from_grid(grid: Grid, transpose: bool, choices: Choices) -> tuple[pd.DataFrame, list[str]]:
    """Name the columns that pandas read, and settle those that it left as text."""
    cells = grid.read(transpose, choices.decimal)
    given = [" ".join(name.split()) for name in grid.names or [""] * cells.shape[1]]
    names, notes = _unique_names([unicodedata.normalize("NFC", name) for name in given])
    empty = [place for place in cells if not given[place] and cells[place].isna().all()]
    labels, picked = find_columns(choices.index, names), find_columns(choices.columns, names)
    if grid.names and not given[0] and choices.index is None:
        labels = [0]  # pandas and R leave their row labels unnamed
    labels = [place for place in labels if place not in empty]
    choices = replace(choices, index=labels, drop=[*find_columns(choices.drop, names), *empty])
    channels = [place for place in _wanted(names, choices) if place not in labels]
    absent = MISSING_WORDS | {code.lower() for code in choices.missing or ()}
    texts = {}
    for place in cells[[*labels, *channels]].select_dtypes(exclude="number"):
        cells[place] = column = cells[place].astype(str).mask(cells[place].isna(), "").str.strip()
        first = column.head(SAMPLE_ROWS)  # enough if, like dates, they all differ
        distinct = first if first.is_unique else column.unique()[:SAMPLE_ROWS]
        present = [cell for cell in distinct if cell.lower() not in absent]
        if place in picked or not are_labels(present):
            texts[place] = column.tolist()
    evidence = [
        cell for place in channels for cell in texts.get(place, [row[place] for row in grid.sample])
    ]
    decimal = choices.decimal or find_decimal(evidence, grid.separator)
    for place, text in texts.items():
        numbers = [np.nan if cell.lower() in absent else to_number(cell, decimal) for cell in text]
        if None not in numbers:
            cells[place] = numbers
        elif place not in labels:
            row = numbers.index(None)
            is_first = row == 0 and not grid.names
            raise ValueError(
                f"{cells.index.name} {cells.index[row]} has '{text[row]}' in column "
                f"'{names[place]}', where a number should be ({numbers.count(None):,} such in all)."
                " Correct it, give it as the option `missing`, or name the column in `drop` or "
                "`index`." + " If this line names the columns, set `header` to true." * is_first
            )
    cells.columns, cells.index = names, pd.RangeIndex(len(cells))
    frame, more = from_frame(cells, replace(choices, decimal=decimal), find_labels=True)
    return frame, [*grid.notes, *notes, *more]


def from_frame(
    frame: pd.DataFrame, choices: Choices, find_labels: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Keep the channels, make the labels their index, and mark the missing cells."""
    names = [str(name) for name in frame.columns]
    labels, wanted = find_columns(choices.index, names), _wanted(names, choices)
    picked = find_columns(choices.columns, names) if find_labels else wanted
    notes, levels, channels = [], [], []
    for place in dict.fromkeys([*labels, *wanted]):
        name, column = names[place], frame.iloc[:, place]
        is_text = column.dtype.kind not in "biuf"
        is_label = place in labels or is_text
        if is_label or (place not in picked and labels_rows(column.to_numpy(float), name)):
            is_whole = not is_text and ((column.round() == column) & (abs(column) < 2**53)).all()
            levels.append((column.astype(int) if is_whole else column).rename(name))
            kind = "dates or text" if is_text else "a counter, times or labels"
            notes.append(f"Column '{name}' holds {kind}, so it is the index and not a channel.")
        else:
            channels.append(place)
    if not channels or frame.empty:
        raise ValueError(f"No column of numbers is left to use as a channel. {' '.join(notes)}")
    frame = frame.set_axis(names, axis=1).iloc[:, channels].astype(float)
    if levels:
        frame.index = pd.MultiIndex.from_arrays(levels) if levels[1:] else pd.Index(levels[0])
    if choices.missing is None:
        _refuse_missing_codes(frame)
    decimal = choices.decimal or "."
    codes = [to_number(code, decimal) or to_number(code, ".") for code in choices.missing or ()]
    if codes:
        frame = frame.mask(frame.isin([code for code in codes if code is not None]))
    if gappy := [name for name, column in frame.items() if column.hasnans]:
        count = frame.isna().sum().sum()
        notes.append(f"Missing cells: {count:,}, in {counted(gappy, 'channel')}.")
    return frame, notes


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


def _refuse_missing_codes(frame: pd.DataFrame) -> None:
    """Stop at a repeated value such as -999 that lies far from all others in its channel."""
    for name, column in frame.items():
        values = column.to_numpy()
        for code in (np.fmin.reduce(values), np.fmax.reduce(values)):
            if not re.fullmatch(r"-99+(\.9+)?|999+(\.9+)?|-[1-9]00+", f"{code:.10g}"):
                continue
            others = values[(values != code) & ~np.isnan(values)]
            count = int((values == code).sum())
            # Once or twice is a spike, up to five other values are levels of a factor, and a
            # sensor that saturates also has readings over half of its limit.
            if count >= 3 and len(np.unique(others)) > 5 and (others / code).max() < 0.5:
                raise ValueError(
                    f"Column '{name}' has {code:.10g} in {count:,} rows, far from its other "
                    f"values, like a code for a missing value. Set the option `missing` to "
                    f"{code:.10g}, or to NA if these are real measurements."
                )
