"""What the text in a cell means, for a file's head and for columns that pandas leaves as text."""

import re
from collections.abc import Collection, Iterable

MISSING_WORDS = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", ".", "-", "--", "?"]
) | {"\N{EN DASH}", "\N{EM DASH}"}
_SPACING = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_OTHER_MARK = {".": ",", ",": "."}
# Groups must have three digits. The `thousands` option of pandas would read 1,2,3 as 123.
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(((\d+|[1-9]\d{{0,2}}([{other}{_SPACING}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"(e[-+]?\d+)?|inf|infinity)",
        re.IGNORECASE,
    )
    for mark, other in _OTHER_MARK.items()
}
_UNGROUPED = {mark: str.maketrans(mark, ".", _OTHER_MARK[mark] + _SPACING) for mark in ".,"}
_PLAIN = str.maketrans("\N{MINUS SIGN}\N{FULLWIDTH FULL STOP}", "-.", "$€£¥%")
# Such as <0.5, (12) or 3.2 mV. Symbols of units have up to four letters, as in mbar.
_QUANTITY = re.compile(r"[<>~(']?\s*[-+]?\d+([.,]\d+)?(\s*[^\W\d_]{0,4}|\s?°\w?|\)|-)")


def to_number(cell: str, decimal: str) -> float | None:
    """Read a cell with the given decimal mark, or return None if it is no number."""
    cell = cell.translate(_PLAIN).strip()
    return float(cell.translate(_UNGROUPED[decimal])) if _NUMBER[decimal].fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return to_number(cell, ".") is not None or to_number(cell, ",") is not None


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor a usual sign of a missing value."""
    return cell.lower() not in MISSING_WORDS and not is_number(cell)


def lead(cells: Iterable[str]) -> int:
    """By how many the numbers outnumber the words."""
    return sum(1 if is_number(cell) else -1 for cell in cells if cell.lower() not in MISSING_WORDS)


def are_labels(cells: Iterable[str]) -> bool:
    """Whether cells are text, and not measurements with a flaw or a unit."""
    distinct = set(cells)
    words = list(filter(is_word, distinct))
    quantities = list(filter(_QUANTITY.fullmatch, words))
    are_measured = 2 * len(quantities) > len(words) and re.search("[., °]", "".join(quantities))
    return lead(distinct) < 0 and not are_measured


def decimal_proofs(cells: Collection[str]) -> dict[str, str]:
    """For each decimal mark that some cell cannot be read without, the first such cell."""
    proofs = {}
    for mark, other in _OTHER_MARK.items():
        readable = (cell for cell in cells if mark in cell and to_number(cell, mark) is not None)
        if proof := next((cell for cell in readable if to_number(cell, other) is None), None):
            proofs[mark] = proof
    return proofs


def find_decimal(cells: Collection[str], separator: str) -> str:
    """Tell the decimal mark, or refuse cells that leave it in doubt."""
    proofs = decimal_proofs(cells)
    if len(proofs) > 1:
        raise ValueError(
            f"Some numbers have a decimal comma ({proofs[',']}) and some a point ({proofs['.']}). "
            "Make them agree; or set the option `decimal`, and `drop` the columns that differ."
        )
    # Where semicolons separate the cells, a point often groups thousands.
    doubtful = re.compile("[.,]" if separator == ";" else ",")
    if not proofs and (cell := next(filter(is_number, filter(doubtful.search, cells)), None)):
        raise ValueError(
            f"The mark in {cell} could be a decimal mark or could group thousands. "
            "Set the option `decimal` to '.' or ','."
        )
    return next(iter(proofs), ".")
