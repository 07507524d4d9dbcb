"""Writing files so that nothing earlier is lost and no name runs as a formula."""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

FORMULA = re.compile(r"(?![-+][\d.]+$)\s*[-+=@]|[\t\r]")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise a clear OSError if no file can be saved at `path`; call it before a long job."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot write {path}: the folder {target.parent} does not exist. Create it first."
        )
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
    if not all(os.access(place, os.W_OK) for place in (target.parent, target) if place.exists()):
        raise PermissionError(f"Cannot write {path}: it or its folder is read-only.")


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only once it is complete.

    After any error or interrupt an earlier file at `path` is intact and the temporary one is
    gone. A replaced file keeps its permissions, and a symbolic link is followed.
    """
    check_writable(path)
    target = Path(os.path.realpath(path))
    # Some writers choose their format by the suffix, so the temporary name ends the same way.
    temporary = target.with_name(f".{secrets.token_hex(6)}.{target.name[-40:]}")
    try:
        temporary.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cause = "the disk is full. Free some space or save elsewhere" if full else error
        failure = OSError(f"Cannot write {path}: {cause}. Any earlier file there is unchanged.")
        failure.errno = error.errno
        raise failure from error
    finally:
        temporary.unlink(missing_ok=True)


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table and its index atomically, at full precision.

    Text that a spreadsheet would run as a formula, such as ``=1+1``, gets a leading apostrophe.
    """
    safe = frame.copy(deep=False)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            safe.isetitem(place, frame.iloc[:, place].map(_as_text))
    safe.index, safe.columns = _as_labels(frame.index), _as_labels(frame.columns)
    with atomic_path(path) as temporary:
        safe.to_csv(temporary, lineterminator="\r\n")  # which also quotes a lone "\r" in a name


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def _as_labels(labels: pd.Index) -> pd.Index:
    if isinstance(labels, pd.MultiIndex):
        return labels.set_levels([_as_labels(level) for level in labels.levels]).set_names(
            [_as_text(name) for name in labels.names]
        )
    safe = labels.map(_as_text) if labels.dtype.kind == "O" else labels
    return safe.rename(_as_text(labels.name))
