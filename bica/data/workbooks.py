"""A worksheet of an xlsx file as text, in which the table is then found as in any text file."""

import io
import warnings
from contextlib import closing
from pathlib import Path
from typing import IO

import pandas as pd

from bica.data.cells import is_number
from bica.data.layout import HEAD_ROWS, SUMMARY
from bica.data.limits import MIN_ROWS, require_memory
from bica.data.wording import counted, listed, parsing


def read_workbook(path: Path, sheet: str | None) -> tuple[IO[str], list[str]]:
    """Give a worksheet as tab-separated text, with a line for each of its rows."""
    require_memory(30 * path.stat().st_size, "Reading it", "Save it as CSV.")
    with parsing("an xlsx workbook"), warnings.catch_warnings():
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
    if uncomputed := _uncomputed_cells(path, sheet):
        raise ValueError(
            f"It has {counted(uncomputed, 'formula')} with no saved value: "
            f"{listed(uncomputed, '{}')}. Open it in a spreadsheet program and save it again, "
            "which computes them."
        )
    cells = book[sheet].replace(r"[\r\n]", " ", regex=True)
    text = io.StringIO(cells.to_csv(sep="\t", header=False, index=False, lineterminator="\n"))
    return text, [f"Read the sheet '{sheet}'."] if len(book) > 1 else []


def _holds_table(cells: pd.DataFrame) -> bool:
    rows = cells.head(HEAD_ROWS).fillna("").to_numpy().tolist()
    return sum(any(map(is_number, row)) for row in rows) >= MIN_ROWS


def _uncomputed_cells(path: Path, sheet: str) -> list[str]:
    """The formulas that a script wrote and no program has computed, outside any row of totals."""
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        with closing(load_workbook(path, read_only=True)) as book:
            book[sheet].reset_dimensions()
            formulas = {
                cell.coordinate
                for row in book[sheet].rows
                for cell in row
                if cell.data_type == "f" and not SUMMARY.fullmatch(str(row[0].value))
            }
        if not formulas:
            return []
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            book[sheet].reset_dimensions()
            # A formula whose result is empty text has the type of text, and is a missing value.
            return [
                cell.coordinate
                for row in book[sheet].rows
                for cell in row
                if cell.value is None
                and cell.data_type == "n"
                and getattr(cell, "coordinate", None) in formulas
            ]
