"""Finding the table from the head of a text file, and having pandas read it."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice, takewhile
from statistics import mode
from typing import IO

import numpy as np
import pandas as pd

from bica.data.cells import MISSING_WORDS, are_labels, decimal_proofs, is_number, is_word, lead
from bica.data.tables import default_names
from bica.data.wording import counted, listed

SEPARATORS = ("\t", ";", "|", ",", " ")
SUMMARY = re.compile("(totals?|grand total|subtotal|sum|mean|average):* *", re.IGNORECASE)
HEAD_ROWS = 300  # room for the settings that an instrument writes above its table
SAMPLE_ROWS = 50  # the end of the head, in which data outvotes titles and footnotes
_MISSING = [*MISSING_WORDS, *map(str.upper, MISSING_WORDS), "NaN"]

Row = tuple[int, list[str]]  # a line number and its cells


def _split(lines: Iterable[str], separator: str, first_line: int = 1) -> Iterator[Row]:
    """Split filled lines as they are asked for, which in a regular file is only its head."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            if first_line + reader.line_num > line + 1:  # text may span lines, but rows may not
                later = (part.split(separator) for cell in cells for part in cell.split("\n")[1:])
                if any(len(row) > 1 and is_number(row[-1]) for row in later):
                    raise csv.Error("a quotation mark is not closed")
            if any(cells := [*map(str.strip, cells)]):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise ValueError(f"Line {line} cannot be split: {error}.") from error


def _find_separator(file: IO[str]) -> str:
    """Choose the separator that splits most lines and turns most of their text into numbers."""
    lines = list(islice(filter(str.strip, file), HEAD_ROWS))[-SAMPLE_ROWS:]
    scores = dict.fromkeys(SEPARATORS, 0)
    for separator in filter("".join(lines).count, SEPARATORS):
        rows = [cells for line in lines for _, cells in _split([line], separator)]
        if rows and mode(map(len, rows)) > 1:
            scores[separator] = sum(map(len, filter(is_number, chain(*rows))))
    if 2 * scores["\t"] > scores[" "]:  # splitting at every blank would also split "Site 1"
        del scores[" "]
    return max(scores, key=lambda separator: scores[separator])


class Grid:
    """A table among titles, comments and footnotes, as the head of its file describes it."""

    def __init__(self, file: IO[str], separator: str | None, header: bool | None, skip_rows: int):
        self.file, self.first_line = file, skip_rows + 1
        self.separator = separator or _find_separator(self._rewound())
        head = list(islice(_split(self._rewound(), self.separator, self.first_line), HEAD_ROWS))
        last = [cells for _, cells in head if any(map(is_number, cells))][-SAMPLE_ROWS:]
        if not last:
            raise ValueError(
                "It holds no table of numbers. If it does, set the option `separator`, "
                "`encoding` or `skip_rows`."
            )
        self.width = mode(map(len, reversed(last)))
        columns = zip(*(cells for cells in last if len(cells) == self.width), strict=True)
        self.numeric = [place for place, column in enumerate(columns) if lead(column) > 0]
        self.notes: list[str] = []
        self.names: list[str] = []
        data = self._find_header(head, header, max(map(self._numbers_in, last)))
        self.first_line = data[0][0] if data else head[-1][0] + 1
        self.sample = [self._padded(cells) for _, cells in data[-SAMPLE_ROWS:]]

    def _rewound(self) -> IO[str]:
        """Go to the first line. The `skiprows` of pandas would heed quotation marks above it."""
        self.file.seek(0)
        list(islice(self.file, self.first_line - 1))
        return self.file

    def _padded(self, cells: list[str]) -> list[str]:
        return (cells + [""] * self.width)[: self.width]

    def _measured(self, cells: list[str]) -> list[str]:
        return [cells[place] if place < len(cells) else "" for place in self.numeric]

    def _is_comment(self, cells: list[str]) -> bool:
        return cells[0].startswith("#") and (len(cells) != self.width or cells[0][1:2] == " ")

    def _numbers_in(self, cells: list[str]) -> int:
        """Count a row's numbers, or give 0 if it is a title or names."""
        measured = self._measured(cells)
        count = sum(map(is_number, measured))
        is_ragged = len(cells) != self.width and count < len(measured)
        is_title = is_ragged and any(map(is_word, [cells[0], *measured]))
        return 0 if is_title or self._is_comment(cells) or lead(measured) < 0 else count

    def _find_header(self, head: list[Row], header: bool | None, full: int) -> list[Row]:
        """Set the names, say what lies above the data, and return the rest of the head."""
        rows = [cells for _, cells in head]
        start = next((at for at, cells in enumerate(rows) if self._numbers_in(cells)), 0)
        # A title may hold a number or two, so look for names down to the first full row of data.
        top = takewhile(lambda cells: self._numbers_in(cells) < full, rows)
        candidates = list(filter(self._names_columns, top))
        if self.separator == " " or self.width == 1:
            candidates.reverse()  # a title splits just as names do, so prefer the later line
        at = None
        if candidates:
            # Units and the names of groups repeat or leave gaps, or else they come second.
            names = max(candidates, key=lambda cells: len(set(cells) - {""}))
            at = rows.index(names)
            numbered = (any(map(is_number, self._measured(cells))) for cells in rows[at:])
            start = next(i for i, has_number in enumerate(numbered, at) if has_number)
        elif header is not False and start and (names := self._odd_names(*head[start - 1])):
            at = start - 1
        elif header or (header is None and self._numbers_are_names(*head[start], rows[start:])):
            names, at, start = rows[start], start, start + 1
            if not header:
                self.notes.append(f"Took the numbers on line {head[at][0]} as column names.")
        if at is not None and header is not False:
            self.names = self._padded(names)
        above = [head[i][0] for i in range(start) if not self.names or i != at]
        self._note_skipped(above, "above the data")
        return head[start:]

    def _note_skipped(self, lines: list[int], what: str) -> None:
        if lines:
            self.notes.append(f"Skipped {counted(lines, 'line')} {what}: {listed(lines, '{}')}.")

    def _names_columns(self, cells: list[str]) -> bool:
        """Whether a row has a word for every column of numbers, but perhaps not the first."""
        measured = self._measured(cells)
        is_comment = cells[0].startswith("# ") or (cells[0], self.separator) == ("#", " ")
        fits = all(measured[0 in self.numeric :]) and not any(cells[self.width :])
        return fits and lead(measured) < 0 and not (is_comment or any(map(is_number, measured)))

    def _odd_names(self, line: int, cells: list[str]) -> list[str]:
        """Read names from the row above the data when they do not simply line up with it."""
        if cells[0].startswith("#"):  # as numpy.savetxt writes them
            cells = [cell for cell in (cells[0].lstrip("# "), *cells[1:]) if cell]
            return cells if len(cells) == self.width else []
        # One name above two cells is no title if a decimal comma may have split them.
        if sum(map(bool, cells)) < 2 and (len(cells), self.width, self.separator) != (1, 2, ","):
            return []
        if len(cells) == self.width or len(cells) == self.width - 1 > 1:
            return ["", *cells][-self.width :]  # R leaves out the name of its row labels
        raise ValueError(
            f"Line {line} has {counted(cells, 'name')} but the rows below have {self.width} cells. "
            "Check the options `separator` and `decimal`, or set `header` to false for a title."
        )

    def _numbers_are_names(self, line: int, cells: list[str], rows: list[list[str]]) -> bool:
        """Whether the first of these rows, such as 0, 1, 2 or wavelengths, names the columns."""
        first = self._measured(cells)
        numbers = pd.to_numeric(list(filter(is_number, first)), errors="coerce").tolist()
        steps = np.diff(numbers)
        if len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0], atol=0):
            return True
        if len(set(numbers)) < max(2, len(numbers)) or any(map(is_word, first)):
            return False
        # Whole numbers stand out if they would come first by chance in under one file in ten.
        whole = (not re.search("[.,]", "".join(self._measured(row))) for row in rows)
        if not next(whole) or sum(whole) > (len(rows) - 1) / 10:
            return False
        if numbers in ([0, 1], [1, 2]):
            return True
        raise ValueError(
            f"Line {line} holds only whole numbers, unlike the rest, so it could be names or "
            "data. Set the option `header` to true or false."
        )

    def read(self, transpose: bool, decimal: str | None) -> pd.DataFrame:
        """Read the file as it is if every line proves to be data, and otherwise sift it first."""
        with (
            suppress(ValueError, pd.errors.DtypeWarning),  # sifting will name the line at fault
            warnings.catch_warnings(action="error", category=pd.errors.DtypeWarning),
        ):
            if not transpose and self._is_regular(cells := self._parse(self._rewound(), decimal)):
                return cells.set_axis(pd.RangeIndex(1, len(cells) + 1, name="Data row"))
        lines: list[int] = []
        rows: Iterable[list[str]] = self._sifted(lines)
        if transpose:
            rows = self._transposed(list(rows))
            self.sample, lines = rows[:SAMPLE_ROWS], [*range(1, len(rows) + 1)]
        text = io.StringIO()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
        if not lines:
            raise ValueError("It holds no rows of data below the names.")
        sifted = text.getvalue().replace("\0", "\N{SYMBOL FOR NULL}").encode()
        cells = self._parse(io.BytesIO(sifted), decimal)
        return cells.set_axis(pd.Index(lines, name="Value" if transpose else "Line"))

    def _parse(self, file: IO, decimal: str | None) -> pd.DataFrame:
        """Read with pandas. A column stays text unless all its cells are plain numbers."""
        is_sifted = file is not self.file
        marks = [decimal] if decimal else [*decimal_proofs([*chain(*self.sample)])]
        if not (marks or is_sifted or self.separator == ";"):
            marks = ["."]  # a comma in any number leaves text, and then the file is sifted
        columns = enumerate(zip(*self.sample, strict=True))
        return pd.read_csv(
            file,
            sep="\t" if is_sifted else self.separator.replace(" ", r"\s+"),
            # While the mark is in doubt, fractions stay text so that the whole file can settle it.
            decimal=marks[0] if len(marks) == 1 else "\a",
            header=None,
            keep_default_na=False,  # among labels, "NA" or "none" is a label
            na_values={place: [""] if lead(column) < 0 else _MISSING for place, column in columns},
            low_memory=not is_sifted,  # quicker, but warns if it leaves a column only partly text
            engine="c",
        )

    def _is_regular(self, cells: pd.DataFrame) -> bool:
        """Look for what pandas takes in silence: totals, repeated names, and short or lost rows."""
        if cells.shape[1] != self.width:
            return False
        for place, column in cells.select_dtypes(exclude="number").astype(str).items():
            if not are_labels(row[place] for row in self.sample):
                return False
            # A total, a comment or a padded quotation starts with no digit, so dates are passed by.
            words = column[~column.between("0", ":")]
            if words.str.fullmatch(f"{SUMMARY.pattern}|[# \t].*", case=False).any():
                return False
            if column.str.contains("\n", regex=False).any():  # perhaps from a stray quotation mark
                return False
        if any(map(is_number, self.names)):
            names = pd.to_numeric(pd.Series(self.names).str.replace(",", "."), errors="coerce")
            if cells[self.numeric].eq(names[self.numeric]).all(axis=1).any():
                return False
        if not cells[self.width - 1].hasnans:
            return True
        # Only a count of the separators tells a missing value from the padding of a short row.
        text = self._rewound().read()
        is_countable = self.separator != " " and '"' not in text
        is_full = is_countable and text.count(self.separator) == cells.size - len(cells)
        return is_full and not cells.isna().all(axis=1).any()

    def _sifted(self, lines: list[int]) -> Iterator[list[str]]:
        """Yield the rows of data and add their numbers to `lines`. Note or refuse the others."""
        skipped, footnote = [], None
        needed = max([0, *self.numeric, *(place for place, name in enumerate(self.names) if name)])
        for line, cells in _split(self._rewound(), self.separator, self.first_line):
            is_ragged = len(cells) <= needed or any(cells[self.width :])
            is_out_of_line = is_ragged or (0 in self.numeric and not any(cells[1:]))
            if SUMMARY.fullmatch(cells[0]) or self._is_comment(cells) or cells == self.names:
                skipped.append(line)
            elif is_out_of_line and is_word(cells[0]) and lead(cells) < 0:
                footnote = footnote or line
                skipped.append(line)
            elif footnote:
                raise ValueError(
                    f"Line {footnote} is text in the middle of the table, as if there were two "
                    "tables. Remove it, or set the option `skip_rows`."
                )
            elif is_ragged:
                raise ValueError(
                    f"Line {line} has {counted(cells, 'cell')} where the others have {self.width}. "
                    "Mend it, writing NA for a missing value, or set the option `separator`."
                )
            else:
                lines.append(line)
                yield self._padded(cells)
        self._note_skipped(skipped, "of comments, totals or repeated names")

    def _transposed(self, channels: list[list[str]]) -> list[list[str]]:
        """Swap rows and columns. Names become labels, and a first column of text the names."""
        labels = self._padded(self.names)
        rows = [[*row] for row in zip(labels, *channels, strict=True) if any(row[1:])]
        is_named = rows and (are_labels(rows[0][1:]) or (self.names and not rows[0][0]))
        self.names = ["", *(rows.pop(0)[1:] if is_named else default_names(len(channels)))]
        first = 0 if any(labels) else 1  # with no labels, their column would shift the positions
        self.names = self.names[first:]
        return [row[first:] for row in rows]
