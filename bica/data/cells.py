"""What the text in a table's cells means: a number, a missing value or a label."""

import re
from collections.abc import Iterable
from itertools import islice

import numpy as np

MISSING_WORDS = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", ".", "-", "--", "?"]
) | {"\N{EN DASH}", "\N{EM DASH}"}
_SPACING = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_SYMBOLS = "$€£¥%"
_OTHER_MARK = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(((\d+|[1-9]\d{{0,2}}([{other}{_SPACING}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"(e[-+]?\d+)?|inf|infinity)",
        re.IGNORECASE,
    )
    for mark, other in _OTHER_MARK.items()
}
_TO_PYTHON = {
    mark: str.maketrans(mark, ".", other + _SPACING) for mark, other in _OTHER_MARK.items()
}
_PLAIN = str.maketrans("\N{MINUS SIGN}", "-", _SYMBOLS)
_QUANTITY = re.compile(r"[<>~(']?\s*[-+]?\d+([.,]\d+)?(\s*[^\W\d_]{0,4}|\s?°\w?|\)|-)")


def to_number(cell: str, decimal: str) -> float | None:
    """Read a cell with the given decimal mark, or return None if it is no number."""
    cell = cell.translate(_PLAIN).strip()
    return float(cell.translate(_TO_PYTHON[decimal])) if _NUMBER[decimal].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return to_number(cell, ".") is not None or to_number(cell, ",") is not None


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor a usual sign of a missing value."""
    return cell.lower() not in MISSING_WORDS and not is_number(cell)


def find_decimal(cells: np.ndarray, separator: str | None) -> str:
    """Tell the decimal mark from the cells that only one mark can explain."""
    comma, unsure_comma = _evidence(cells, ",")
    point, unsure_point = _evidence(cells, ".")
    if comma and point:
        raise ValueError(
            f"Some numbers have a decimal comma ({comma}) and some a point ({point}). Make them "
            "agree; or set the option `decimal`, and `drop` the columns that differ."
        )
    # Where semicolons separate the cells, a point often groups thousands.
    unsure = unsure_comma or (separator == ";" and unsure_point)
    if unsure and not (comma or point):
        raise ValueError(
            f"The mark in {unsure} could be a decimal mark or could group thousands. "
            "Set the option `decimal` to '.' or ','."
        )
    return "," if comma else "."


def _evidence(cells: np.ndarray, mark: str) -> tuple[str, str]:
    """Find a cell that needs `mark` as its decimal mark, and one that could go either way."""
    unsure = ""
    for column in cells.T:
        for cell in islice((cell for cell in column.tolist() if mark in cell), 2000):
            if to_number(cell, mark) is not None:
                if to_number(cell, _OTHER_MARK[mark]) is None:
                    return cell, unsure
                unsure = unsure or cell
    return "", unsure


def to_numbers(
    cells: np.ndarray, decimal: str, missing: Iterable[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Read a column. Return its numbers, NaN elsewhere, and a mark on each cell that is a word."""
    absent = MISSING_WORDS | {code.lower() for code in missing}
    texts = cells.tolist()  # Python's string methods are several times quicker than NumPy's
    joined = "".join(texts)
    if "_" not in joined and _OTHER_MARK[decimal] not in joined:
        try:
            plain = texts if decimal == "." else [text.replace(",", ".") for text in texts]
            return np.array([float(text or "nan") for text in plain]), np.zeros(len(texts), bool)
        except ValueError:
            pass  # some cell is not a plain number, so look at each in turn
    read = [np.nan if cell.lower() in absent else to_number(cell, decimal) for cell in texts]
    return np.array(read, dtype=float), np.array([number is None for number in read])


def are_labels(words: np.ndarray, numbers: np.ndarray) -> bool:
    """Whether a column with these words and numbers is text, not measurements with a flaw."""
    distinct = set(words)
    if len(distinct) <= len(np.unique(numbers[~np.isnan(numbers)])):
        return False
    quantities = [word for word in islice(words, 200) if _QUANTITY.fullmatch(word)]
    has_measure = any(set(word) & set("., °") for word in quantities)
    return not (has_measure and 2 * len(quantities) > min(len(words), 200))
