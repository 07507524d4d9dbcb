"""Finding the table from the head of a text file or worksheet, and having pandas read it."""

import csv
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile
from statistics import mode
from typing import IO

import numpy as np
import pandas as pd

from bica.data.cells import MISSING_WORDS, are_labels, decimal_proofs, is_number, is_word, lead
from bica.data.tables import default_names
from bica.data.wording import counted, listed

SEPARATORS = ("\t", ";", "|", ",", " ")
SUMMARY = "(totals?|grand total|subtotal|sum|mean|average):* *"
HEAD_ROWS = 300  # room for the settings that an instrument writes above its table
SAMPLE_ROWS = 50  # the end of the head, in which data outvotes titles and footnotes
_MISSING = [*MISSING_WORDS, *map(str.upper, MISSING_WORDS), "NaN"]
# Before 3.1, pandas drops a number's last digits unless asked not to, and ends a cell at a NUL.
_IS_OLD_PANDAS = np.lib.NumpyVersion(pd.__version__) < "3.1.0"

Row = tuple[int, list[str]]  # a line number and its cells


def find_separator(file: IO[str], skip_rows: int) -> str:
    """Choose the separator that splits most lines and turns most of their text into numbers."""
    lines = list(islice(filter(str.strip, rewound(file, skip_rows)), HEAD_ROWS))[-SAMPLE_ROWS:]
    scores = dict.fromkeys(SEPARATORS, 0)
    for separator in SEPARATORS:
        rows = [cells for line in lines for _, cells in split_rows([line], separator, skip_rows)]
        if rows and mode(map(len, rows)) > 1:
            scores[separator] = sum(map(len, filter(is_number, chain(*rows))))
    if 2 * scores["\t"] > scores[" "]:  # splitting at every blank would also split "Site 1"
        del scores[" "]
    return max(scores, key=lambda separator: scores[separator])


def rewound(file: IO[str], skip_rows: int) -> IO[str]:
    """Go to just after the first lines. The `skiprows` of pandas would heed quotes in them."""
    file.seek(0)
    list(islice(file, skip_rows))
    return file


def split_rows(lines: Iterable[str], separator: str, skipped: int) -> Iterator[Row]:
    """Split lines into cells as they are asked for, which in a regular file is only its head."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = skipped + 1
    try:
        for cells in reader:
            if skipped + reader.line_num > line:  # quoted text may span lines, but rows may not
                later = (part for cell in cells for part in cell.split("\n")[1:])
                if any(
                    separator in part and is_number(part.split(separator)[-1]) for part in later
                ):
                    raise csv.Error("a quotation mark is not closed")
            yield line, [*map(str.strip, cells)]
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {line} cannot be split: {error}.") from error


class Grid:
    """A table among titles, comments and footnotes, as its first rows describe it."""

    def __init__(self, rows: Iterable[Row], header: bool | None, separator: str = ""):
        head = list(islice((row for row in rows if any(row[1])), HEAD_ROWS))
        last = [cells for _, cells in head if any(map(is_number, cells))][-SAMPLE_ROWS:]
        if not last:
            raise ValueError(
                "It holds no table of numbers. If it does, set the option `separator`, "
                "`encoding` or `skip_rows`."
            )
        self.separator = separator
        self.width = mode(map(len, reversed(last)))
        columns = zip(*(cells for cells in last if len(cells) == self.width), strict=True)
        self.numeric = [place for place, column in enumerate(columns) if lead(column) > 0]
        self.notes: list[str] = []
        self.names: list[str] | None = None
        start = self._find_header(head, header, max(map(self._numbers_in, last)))
        if start == len(head):
            raise ValueError("It holds no table of numbers below the names.")
        self.first_line = head[start][0]
        self.sample = [self._padded(cells) for _, cells in head[start:][-SAMPLE_ROWS:]]

    def _find_header(self, head: list[Row], header: bool | None, full: int) -> int:
        """Set the names and say what was skipped. Return where in `head` the data starts."""
        rows = [cells for _, cells in head]
        start = next((at for at, cells in enumerate(rows) if self._numbers_in(cells)), 0)
        # A title may hold a number or two, so look for names down to the first full row of data.
        top = takewhile(lambda cells: self._numbers_in(cells) < full, rows)
        candidates = list(filter(self._names_columns, top))
        if self.separator == " " or self.width == 1:
            candidates.reverse()  # a title splits just as names do, so prefer the later line
        if candidates:
            # Units and the names of groups repeat or leave gaps, and otherwise come second.
            names = max(candidates, key=lambda cells: len(set(cells) - {""}))
            at, self.names = rows.index(names), self._padded(names)
            start = next(
                i for i in range(at, len(rows)) if any(map(is_number, self._measured(rows[i])))
            )
        elif header is False:
            pass
        elif start and (odd_names := self._odd_names(*head[start - 1])):
            at, self.names = start - 1, odd_names
        elif header or self._numbers_are_names(*head[start], rows[start + 1 :]):
            at, self.names, start = start, self._padded(rows[start]), start + 1
            if not header:
                self.notes.append(f"Took the numbers on line {head[at][0]} as column names.")
        if header is False:
            self.names = None
        above = [head[i][0] for i in range(start) if not self.names or i != at]
        if above:
            self.notes.append(
                f"Skipped {counted(above, 'line')} above the data: {listed(above, '{}')}."
            )
        return start

    def _measured(self, cells: list[str]) -> list[str]:
        return [cells[place] for place in self.numeric if place < len(cells)]

    def _padded(self, cells: list[str]) -> list[str]:
        return (cells + [""] * self.width)[: self.width]

    def _is_comment(self, cells: list[str]) -> bool:
        return cells[0].startswith("#") and (len(cells) != self.width or cells[0][1:2] == " ")

    def _numbers_in(self, cells: list[str]) -> int:
        """Count a row's numbers, or give 0 if it is a title or names."""
        measured = self._measured(cells)
        is_title = len(cells) != self.width and any(map(is_word, measured))
        if is_title or self._is_comment(cells) or lead(measured) < 0:
            return 0
        return sum(map(is_number, measured))

    def _names_columns(self, cells: list[str]) -> bool:
        """Whether a row has a word for every column of numbers, but perhaps not the first."""
        measured = self._measured(self._padded(cells))
        is_comment = cells[0].startswith("# ") or (cells[0], self.separator) == ("#", " ")
        return (
            all(measured[self.numeric[:1] == [0] :])
            and any(map(is_word, measured))
            and not (any(map(is_number, measured)) or any(cells[self.width :]) or is_comment)
        )

    def _odd_names(self, line: int, cells: list[str]) -> list[str] | None:
        """Read names from the row above the data when they do not simply line up with it."""
        if cells[0].startswith("#"):  # as numpy.savetxt writes them
            cells = [cell for cell in (cells[0].lstrip("# "), *cells[1:]) if cell]
            return cells if len(cells) == self.width else None
        # One name above two cells is no title if a decimal comma may have split them.
        if sum(map(bool, cells)) < 2 and (len(cells), self.width, self.separator) != (1, 2, ","):
            return None
        if len(cells) == self.width or len(cells) == self.width - 1 > 1:
            return ["", *cells][-self.width :]  # R leaves out the name of its row labels
        raise ValueError(
            f"Line {line} has {counted(cells, 'name')} but the rows below have {self.width} cells. "
            "Check the options `separator` and `decimal`, or set `header` to false for a title."
        )

    def _numbers_are_names(self, line: int, cells: list[str], below: list[list[str]]) -> bool:
        """Whether a first row of numbers, such as 0, 1, 2 or wavelengths, names the columns."""
        first = self._measured(cells)
        numbers = pd.to_numeric(list(filter(is_number, first)), errors="coerce").tolist()
        steps = np.diff(numbers)
        if len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0], atol=0):
            return True
        if len(set(numbers)) < max(2, len(numbers)) or any(map(is_word, first)):
            return False
        # Whole numbers stand out if they would come first by chance in under one file in ten.
        whole = (not re.search("[.,]", "".join(self._measured(row))) for row in [cells, *below])
        if not next(whole) or sum(whole) > len(below) / 10:
            return False
        if numbers in ([0, 1], [1, 2]):
            return True
        raise ValueError(
            f"Line {line} holds only whole numbers, unlike the rest, so it could be names or "
            "data. Set the option `header` to true or false."
        )

    def read_regular(self, file: IO[str], decimal: str | None) -> pd.DataFrame | None:
        """Have pandas read the file as it is. Return None unless every line proves to be data."""

        def count(character: str) -> int:
            read = rewound(file, self.first_line - 1).read
            return sum(part.count(character) for part in iter(lambda: read(2**16), ""))

        try:
            with warnings.catch_warnings(action="error", category=pd.errors.DtypeWarning):
                cells = self._parse(rewound(file, self.first_line - 1), decimal, as_is=True)
        except (ValueError, pd.errors.DtypeWarning):
            return None
        if cells.shape[1] != self.width or (_IS_OLD_PANDAS and count("\0")):
            return None
        for place, column in cells.select_dtypes(exclude="number").astype(str).items():
            if (
                not are_labels(row[place] for row in self.sample)
                or column.str.contains("\n", regex=False).any()
                or (place == 0 and column.str.fullmatch(f"{SUMMARY}|#.*", case=False).any())
            ):
                return None
        if any(map(is_number, self.names or [])):  # if repeated, they would pass for data
            names = pd.to_numeric(pd.Series(self.names).str.replace(",", "."), errors="coerce")
            if cells[self.numeric].eq(names[self.numeric]).all(axis=1).any():
                return None
        # pandas pads a short row, which only a count of separators can tell from a missing value.
        if cells[self.width - 1].hasnans and (
            self.separator == " "
            or cells.isna().all(axis=1).any()
            or count('"')
            or count(self.separator) != cells.size - len(cells)
        ):
            return None
        return cells.set_axis(pd.RangeIndex(1, len(cells) + 1, name="Data row"))

    def read_sifted(
        self, source: Iterable[Row], transpose: bool, decimal: str | None
    ) -> pd.DataFrame:
        """Give pandas only the rows of data. If transposed, a first column of text names them."""
        lines: list[int] = []
        rows: Iterable[list[str]] = self._data_rows(source, lines)
        if transpose:
            labels = self.names or [""] * self.width
            rows = [[*row] for row in zip(labels, *rows, strict=True) if any(row[1:])]
            is_named = rows and (are_labels(rows[0][1:]) or (self.names and not rows[0][0]))
            self.names = ["", *(rows.pop(0)[1:] if is_named else default_names(len(lines)))]
            if not any(labels):
                self.names, rows = self.names[1:], [row[1:] for row in rows]
            self.sample, lines = rows[:SAMPLE_ROWS], [*range(1, len(rows) + 1)]
        text = io.StringIO()
        csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
        written = io.BytesIO(text.getvalue().replace("\0", "\N{SYMBOL FOR NULL}").encode())
        cells = self._parse(written, decimal, as_is=False)
        return cells.set_axis(pd.Index(lines, name="Value" if transpose else "Line"))

    def _data_rows(self, source: Iterable[Row], lines: list[int]) -> Iterator[list[str]]:
        """Yield the rows of data and add their numbers to `lines`. Note or refuse the others."""
        skipped, footnote = [], None
        named = [place for place, name in enumerate(self.names or []) if name]
        last_needed = max([*self.numeric, *named], default=0)
        for line, cells in source:
            if line < self.first_line or not any(cells):
                continue
            is_ragged = len(cells) <= last_needed or any(cells[self.width :])
            is_out_of_line = is_ragged or (0 in self.numeric and not any(cells[1:]))
            is_summary = re.fullmatch(SUMMARY, cells[0].lower())
            if is_summary or self._is_comment(cells) or cells == self.names:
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
        if skipped:
            self.notes.append(
                f"Skipped {counted(skipped, 'line')} of comments, totals or repeated names: "
                f"{listed(skipped, '{}')}."
            )

    def _parse(self, file: IO, decimal: str | None, as_is: bool) -> pd.DataFrame:
        """Read with pandas. A column stays text unless all its cells are plain numbers."""
        marks = [decimal] if decimal else [*decimal_proofs([*chain(*self.sample)])]
        if as_is and not marks and self.separator != ";":
            marks = ["."]  # a comma in any number leaves text, and then the file is sifted
        columns = enumerate(zip(*self.sample, strict=True))
        return pd.read_csv(
            file,
            sep=self.separator.replace(" ", r"\s+") if as_is else "\t",
            # While the mark is in doubt, fractions stay text so that the whole file can settle it.
            decimal=marks[0] if len(marks) == 1 else "\a",
            header=None,
            skipinitialspace=True,
            keep_default_na=False,  # among labels, "NA" or "none" is a label
            na_values={place: [""] if lead(column) < 0 else _MISSING for place, column in columns},
            low_memory=as_is,  # quicker, but may leave a column part numbers and part text
            engine="c",
            **{"float_precision": "round_trip"} if _IS_OLD_PANDAS else {},
        )
