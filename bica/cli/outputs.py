"""Where a command's results go: the screen, and files that replace nothing they should not."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import combinations, count
from pathlib import Path

from bica.data.readers import COMPRESSED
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
    name = Path(source.stem if source.suffix.lower() in COMPRESSED else source.name).stem
    return next(path for path in _numbered(Path(name + ending)) if identity(path) is None)


def _numbered(path: Path) -> Iterator[Path]:
    """a.nc, a-2.nc, a-3.nc, ..."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def identity(path: Path) -> tuple[int, int] | None:
    """What changes when a file is replaced, or None if there is nothing at that path."""
    if not os.path.lexists(path):
        return None
    status = path.stat(follow_symlinks=path.exists())
    return status.st_ino, status.st_mtime_ns


@contextmanager
def claimed(path: Path, replaces: tuple[int, int] | None = None) -> Iterator[Path]:
    """Yield a name that no other run of bica will write to meanwhile.

    It is `path` if that is free, or holds the file whose `identity` is `replaces`. Otherwise it is
    the first free one of a-2.nc, a-3.nc, ...
    """
    for name in _numbered(path):
        marker = name.with_name(f".{name.name[-200:]}.claim")
        try:
            marker.touch(exist_ok=False)  # which only one of several processes can do
        except FileExistsError:
            continue
        try:
            if identity(name) in (None, replaces):
                yield name
                return
        finally:
            marker.unlink(missing_ok=True)


def check_outputs(outputs: Iterable[tuple[Path | None, str]], *inputs: Path) -> None:
    """Refuse, before any long work, outputs that would fail or destroy something.

    Each output comes with the endings of its kind, such as ".html .htm". Only a file of that kind
    is replaced, which also protects the files that accompany a recording.
    """
    wanted = [(path, endings) for path, endings in outputs if path is not None]
    for path, endings in wanted:
        if any(_same(path, source) for source in inputs):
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
