"""Finding the table in a text file or worksheet: its separator, header and rows."""

import csv
import gzip
import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from bica.data.cells import is_number, is_word, to_number
from bica.data.limits import require_memory
from bica.data.wording import counted, listed

SEPARATORS = ("\t", ";", "|", ",", " ")
SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "whitespace": " "}
SUMMARIES = ("total", "totals", "grand total", "subtotal", "sum", "mean", "average")
HEAD_ROWS = 300
TEXT = np.dtypes.StringDType()

Row = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class Grid:
    """A table's cells as text, with the line that each row came from."""

    cells: np.ndarray
    lines: np.ndarray
    names: list[str] | None
    notes: list[str]
    separator: str | None


def read_text(
    path: Path, separator: str | None, encoding: str | None, header: bool | None, skip_rows: int
) -> Grid:
    """Split a text file, gzipped or not, into cells."""
    zipped = path.suffix.lower() == ".gz"
    require_memory(os.path.getsize(path) * (20 if zipped else 8), "Reading it", "Save it as .npy.")
    separator = SEPARATOR_NAMES.get(separator or "", separator)
    if separator is not None and len(separator) != 1:
        raise ValueError(f"`separator` must be one character, 'tab' or 'space', not {separator!r}.")
    try:
        with (gzip.open if zipped else open)(path, "rt", encoding=encoding or "utf-8-sig") as file:
            lines = islice(file, skip_rows, None)
            head = list(islice(lines, HEAD_ROWS))
            if any("\0" in line for line in head):
                raise UnicodeError
            separator = separator or _find_separator(head)
            rows = _split(chain(head, lines), separator, skip_rows, strict=True)
            return find_table(rows, header, separator)
    except UnicodeError as error:
        raise ValueError(
            f"It is not {encoding or 'UTF-8'} text. If it is a table, save it as UTF-8 or set "
            "the option `encoding`, for example to cp1252 or utf-16."
        ) from error


def _split(lines: Iterable[str], separator: str, before: int, strict: bool) -> Iterator[Row]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    last = 0
    try:
        for cells in reader:
            # An unclosed quotation mark swallows the rows after it.
            if strict and reader.line_num > last + 1 and _swallows_rows(cells, separator):
                raise csv.Error("a quotation mark is not closed")
            yield before + last + 1, cells
            last = reader.line_num
    except csv.Error as error:
        if strict:
            raise ValueError(f"Line {before + last + 1} cannot be split: {error}.") from error


def _swallows_rows(cells: list[str], separator: str) -> bool:
    later = (line for cell in cells for line in cell.split("\n")[1:])
    return any(separator in line and is_number(line.rsplit(separator)[-1]) for line in later)


def _find_separator(head: list[str]) -> str:
    scores = {separator: _digits_read(head, separator) for separator in SEPARATORS}
    if 2 * scores["\t"] > scores[" "]:  # splitting at every blank would also split "Site 1"
        del scores[" "]
    return max(scores, key=lambda separator: scores[separator])


def _digits_read(head: list[str], separator: str) -> int:
    """Score a separator by how much of the text it turns into numbers."""
    rows = [cells for _, cells in _split(head[-50:], separator, 0, strict=False) if len(cells) > 1]
    if 2 * len(rows) < sum(bool(line.strip()) for line in head[-50:]) - 4:
        return 0
    return sum(len(cell.strip()) for cells in rows for cell in cells if is_number(cell))


def find_table(rows: Iterable[Row], header: bool | None, separator: str | None = None) -> Grid:
    """Find the header and the data among rows that may include titles, blanks and footnotes."""
    filled = ((line, [*map(str.strip, cells)]) for line, cells in rows)
    filled = (row for row in filled if any(row[1]))
    head = list(islice(filled, HEAD_ROWS))
    body = [cells for _, cells in head if any(map(is_number, cells))][-50:]
    if not body:
        raise ValueError(
            "It holds no table of numbers. If it does, set the option `separator` or `skip_rows`."
        )
    width = Counter(map(len, reversed(body))).most_common(1)[0][0]
    columns = zip(*(cells for cells in body if len(cells) == width), strict=True)
    numeric = [
        place
        for place, column in enumerate(columns)
        if sum(map(is_number, column)) > sum(map(is_word, column))
    ]
    start, names, notes = _find_header(head, width, numeric, header, separator)
    cells, lines, skipped = _collect(chain(head[start:], filled), width, numeric, names)
    if skipped:
        notes.append(
            f"Skipped {counted(skipped, 'line')} of comments, totals or repeated names: "
            f"{listed(skipped, '{}')}."
        )
    names = names and [unicodedata.normalize("NFC", " ".join(name.split())) for name in names]
    return Grid(cells, lines, names, notes, separator)


def _find_header(
    head: list[Row], width: int, numeric: list[int], header: bool | None, separator: str | None
) -> tuple[int, list[str] | None, list[str]]:
    """Return where the data starts in `head`, the column names and notes."""
    rows = [cells for _, cells in head]
    picked = [[cells[place] for place in numeric if place < len(cells)] for cells in rows]

    def names_columns(at: int) -> bool:
        named = [cell for cell in picked[at][numeric[:1] == [0] :] if cell]
        return (
            len(named) >= len(numeric) - (numeric[:1] == [0])
            and not any(rows[at][width:])
            and any(map(is_word, picked[at]))
            and not any(map(is_number, picked[at]))
            and not (rows[at][0].startswith("#") and separator == " ")
        )

    def holds_data(at: int) -> bool:
        numbers, words = sum(map(is_number, picked[at])), sum(map(is_word, picked[at]))
        if numbers == len(numeric):
            return not rows[at][0].startswith("# ")
        before_names = any(map(names_columns, range(at + 1, min(at + 20, len(rows)))))
        is_sparse = 2 * numbers <= len(numeric) or words > 0
        is_ragged = len(rows[at]) != width and (words > 0 or is_word(rows[at][0]))
        return numbers >= max(words, 1) and not (is_ragged or (is_sparse and before_names))

    start = next(filter(holds_data, range(len(rows))), 0)
    at = next(filter(names_columns, range(start)), None)
    while at is not None and at + 1 < start and _is_title(rows[at], rows[at + 1], separator):
        at += 1
    names, notes = None, []
    if header is False:
        pass
    elif at is not None:
        names = (rows[at] + [""] * width)[:width]
        # Only units or rules may stand between the names and the data.
        start = next((i for i in range(at + 1, start) if any(map(is_number, picked[i]))), start)
    elif start and (names := _odd_names(head[start - 1], width, separator)):
        at = start - 1
    elif header or _numbers_are_names(head[start], picked[start], picked[start + 1 :]):
        at, names, start = start, (rows[start] + [""] * width)[:width], start + 1
        notes += [] if header else [f"Took the numbers on line {head[at][0]} as column names."]
    others = [line for place, (line, _) in enumerate(head[:start]) if not names or place != at]
    if others:
        notes.append(f"Skipped {counted(others, 'line')} above the data: {listed(others, '{}')}.")
    return start, names, notes


def _is_title(cells: list[str], below: list[str], separator: str | None) -> bool:
    """Whether a row that could name the columns is outdone by the next, which is not units."""
    names = [cell for cell in below if cell]
    fuller = len(names) > sum(map(bool, cells)) and len(below) >= len(cells)
    splits_like_prose = (separator == " " or len(cells) == 1) and len(below) == len(cells)
    are_names = len(set(names)) == len(names) and not any(map(is_number, names))
    return are_names and (fuller or splits_like_prose or cells[0].startswith("#"))


def _odd_names(row: Row, width: int, separator: str | None) -> list[str] | None:
    """Read names from the row above the data when they do not simply line up with it."""
    line, cells = row
    if cells[0].startswith("#"):  # as numpy.savetxt writes them
        cells = [cell for cell in (cells[0].lstrip("# "), *cells[1:]) if cell]
        return cells if len(cells) == width else None
    if sum(map(bool, cells)) < 2 and (len(cells), width, separator) != (1, 2, ","):
        return None
    if len(cells) == width:
        return cells
    if len(cells) == width - 1 > 1:  # R leaves out the name of its row labels
        return ["", *cells]
    raise ValueError(
        f"Line {line} has {counted(cells, 'name')} but the rows below have {width} cells. Check "
        "the options `separator` and `decimal`, or set `header` to false if it is a title."
    )


def _numbers_are_names(row: Row, first: list[str], below: list[list[str]]) -> bool:
    """Whether a first row of numbers, such as 0, 1, 2 or wavelengths, names the columns."""
    numbers = [to_number(cell, ".") for cell in first if is_number(cell)]
    if len(numbers) < 2 or None in numbers:
        return False
    steps = np.diff(np.array(numbers, dtype=float))
    if len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0], atol=0):
        return True
    if any(map(is_word, first)):
        return False  # the word is reported with its column
    whole = [all(not set(cell) & set(".,") for cell in cells) for cells in [first, *below]]
    if not whole[0] or sum(whole[1:]) > len(below) / 10 or len(set(numbers)) < len(numbers):
        return False
    if numbers in ([0, 1], [1, 2]):
        return True
    raise ValueError(
        f"Line {row[0]} holds only whole numbers, unlike the rest, so it could be names or "
        "data. Set the option `header` to true or false."
    )


def _collect(
    rows: Iterable[Row], width: int, numeric: list[int], names: list[str] | None
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Gather the rows of data, their line numbers, and the lines that are not data."""
    blocks, block, lines, skipped = [], [], [], []
    footnote = None
    used = max([*numeric, *(place for place, name in enumerate(names or []) if name)], default=0)
    for line, cells in rows:
        is_comment = cells[0].startswith("#") and (len(cells) != width or cells[0][1:2] == " ")
        if is_comment or cells == names or cells[0].lower().rstrip(":") in SUMMARIES:
            skipped.append(line)
            continue
        is_ragged = len(cells) <= used or any(cells[width:])
        if (is_ragged or (0 in numeric and not any(cells[1:]))) and _is_prose(cells):
            footnote = footnote or line
            skipped.append(line)
            continue
        if footnote:
            raise ValueError(
                f"Line {footnote} is text in the middle of the table, as if there were two "
                "tables. Remove it, or set the option `skip_rows`."
            )
        if is_ragged:
            raise ValueError(
                f"Line {line} has {counted(cells, 'cell')} where the others have {width}. "
                "Mend it, writing NA for a missing value, or set the option `separator`."
            )
        block.append(cells if len(cells) == width else (cells + [""] * width)[:width])
        lines.append(line)
        if len(block) * width > 2**19:
            blocks.append(np.array(block, dtype=TEXT))
            block = []
    blocks.append(np.array(block, dtype=TEXT).reshape(-1, width))
    return np.concatenate(blocks), np.array(lines), skipped


def _is_prose(cells: list[str]) -> bool:
    return is_word(cells[0]) and sum(map(is_word, cells)) > sum(map(is_number, cells))
