"""Phrases shared by the notes and errors about a user's data."""

from collections.abc import Iterator, Sized
from contextlib import contextmanager
from itertools import islice
from typing import Any

MOST_LISTED = 10  # that one sentence can hold


def listed(items: Any, form: str = "'{}'") -> str:
    """Join the first few items for a sentence, and say how many more there are."""
    shown = ", ".join(form.format(item) for item in islice(items, MOST_LISTED))
    more = len(items) - MOST_LISTED
    return f"{shown} and {more:,} more" if more > 0 else shown


def counted(items: Sized, noun: str) -> str:
    """Give "1 row" or "2 rows"."""
    return f"{len(items):,} {noun}{'' if len(items) == 1 else 's'}"


@contextmanager
def parsing(kind: str, subject: str = "It") -> Iterator[None]:
    """Other libraries' parsers meet a damaged file with errors of every type."""
    try:
        yield
    except PermissionError, MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{subject} is damaged, or is not {kind} ({error}).") from error
