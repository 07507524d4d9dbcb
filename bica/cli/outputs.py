"""Where a command's results go: the screen, and files that replace nothing they should not."""

import os
import sys
from collections.abc import Iterable
from itertools import chain, combinations, count
from pathlib import Path

from bica.data.writers import check_writable


def say(*lines: object) -> None:
    """Print. A closed pipe or a name that the terminal lacks must not cost the files to come."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        for line in lines:
            print(str(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def named_after(source: Path, ending: str) -> Path:
    """A path in the current folder: `data/a.csv.gz` and ".nc" give `a.nc`, if that is free."""
    return unused(Path(Path(source.name.removesuffix(".gz")).stem + ending))


def unused(path: Path) -> Path:
    """The first of a.nc, a-2.nc, a-3.nc, ... that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in chain([path], numbered) if not os.path.lexists(name))


def check_outputs(outputs: Iterable[tuple[Path | None, str]], source: Path | None = None) -> None:
    """Refuse, before any long work, outputs that would fail or destroy something.

    Each output comes with the endings of its kind, such as ".html .htm". Only a file of that kind
    is replaced, which also protects the files that accompany a recording.
    """
    wanted = [(path, endings) for path, endings in outputs if path is not None]
    for path, endings in wanted:
        if source is not None and _same(path, source):
            raise ValueError(f"{path} is the input, which is never overwritten. Name another.")
        check_writable(path)
        if path.exists() and path.resolve().suffix.lower() not in endings.split():
            raise ValueError(
                f"{path} exists and is not a {endings.split()[0]} file, so it is not replaced. "
                "Name another, or remove it first."
            )
    for (first, _), (second, _) in combinations(wanted, 2):
        if _same(first, second):
            raise ValueError(f"Two outputs would both be written to {first}. Name them apart.")


def _same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    # Some disks ignore letter case.
    return os.path.realpath(first).casefold() == os.path.realpath(second).casefold()
