"""Takes the recordings through a stage one at a time, and keeps what is finished."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import joblib
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from bica.data.readers import read_table
from bica.data.tables import as_table
from bica.data.writers import atomic_path
from bica.estimator import BICA, load
from bica.group.sketch import Sketch

Job = Callable[[Any, dict[str, Any]], Any]


def read_recording(item: Any, picks: Any) -> tuple[Any, str]:
    """The data that a path, a function or the data itself gives, and a digest of it."""
    X = item() if callable(item) else item
    if isinstance(X, str | os.PathLike):
        file = read_table(X)
        X = file.table if picks is None else file.frame if file.info is None else file.recording
    table = as_table(X, picks=picks)
    rows = np.ascontiguousarray(table.values), table.index.to_numpy(), table.bad_rows
    return X, joblib.hash((table.names, list(table.index.names), *rows))


def seeded(settings: dict[str, Any], digest: str) -> dict[str, Any]:
    """A recording's seed follows from its data, and so not from its place in the list."""
    seed = np.random.default_rng([settings["random_state"], int(digest, 16)]).integers(2**63)
    return settings | {"random_state": int(seed)}


class Checkpoints:
    """Results in a folder. Each file is named by a digest of all that went into it, so changed data
    or settings never find an old result, and never replace one."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).resolve()
        if self.folder.exists() and not self.folder.is_dir():
            raise ValueError(f"{folder} is a file, and a folder is needed for the work so far.")
        self.folder.mkdir(parents=True, exist_ok=True)
        self.used: list[Path] = []

    def seed(self, fresh: int) -> int:
        """The seed of an earlier run that was given none, or else that one."""
        self.used.append(path := self.folder / "bica-seed.txt")
        with suppress(OSError, ValueError):
            return int(path.read_text())
        with atomic_path(path) as temporary:
            temporary.write_text(str(fresh))
        return fresh

    def path(self, kind: str, settings: dict[str, Any]) -> Path:
        deciding = {k: x for k, x in settings.items() if k not in ("n_jobs", "prior")}
        prior = [getattr(settings.get("prior"), x, None) for x in ("constants", "B", "anchored")]
        digest = joblib.hash((version("bica"), deciding, prior))
        suffix = "npz" if kind == "sketch" else "nc"
        self.used.append(self.folder / f"bica-{kind}-{digest}.{suffix}")
        return self.used[-1]

    @staticmethod
    def read(path: Path) -> Sketch | BICA | None:
        """None if the file is missing or damaged."""
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile):
            if path.suffix == ".nc":
                return load(path)
            with np.load(path) as arrays:
                return Sketch(*(arrays[name][()] for name in Sketch._fields))
        return None

    @staticmethod
    def write(path: Path, result: Sketch | BICA) -> None:
        if isinstance(result, BICA):
            return result.save(path)
        with atomic_path(path) as temporary:
            np.savez(temporary, **result._asdict())


class Stages:
    """`failures` gives the reason for each recording, by its number, that could not be fitted."""

    def __init__(
        self,
        recordings: Mapping[str, Any],
        settings: dict[str, Any],
        checkpoints: Checkpoints | None,
        progressbar: bool,
    ) -> None:
        self.names, self.items = list(recordings), list(recordings.values())
        self.settings, self.checkpoints, self.progressbar = settings, checkpoints, progressbar
        self.failures: dict[int, str] = {}
        self.paths: dict[int, Path] = {}  # of each one's latest result
        self.digests: dict[int, str] = {}  # of each one's data

    def run(
        self, kind: str, job: Job, prior: Callable[[int], Any] | None = None
    ) -> Iterator[tuple[int, Any]]:
        """Each recording's number and result, in no fixed order. Recordings are read here, as
        workers come free, so those need no access to the files."""
        wanted = [r for r in range(len(self.items)) if r not in self.failures]
        columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
        progress = Progress(
            *columns, console=Console(stderr=True), transient=True, disable=not self.progressbar
        )
        title = "Fitting each recording " + ("with the others" if prior else "alone")
        task, done = progress.add_task(title, total=len(wanted)), []
        # If there are no workers, the chains of each fit share the cores instead.
        n_jobs = self.settings["n_jobs"]
        threads = n_jobs if joblib.effective_n_jobs(n_jobs) == 1 else 1

        def calls() -> Iterator[Any]:
            for r in wanted:
                try:
                    X, digest = self._read(r)
                    settings = seeded(self.settings, digest) | {"n_jobs": threads}
                    settings |= {"prior": prior(r)} if prior else {}
                except Exception as error:
                    self.failures[r] = _reason(error)
                    progress.advance(task)
                    continue
                if self.checkpoints:
                    self.paths[r] = self.checkpoints.path(kind, settings)
                if self.checkpoints and self.checkpoints.read(self.paths[r]) is not None:
                    done.append(r)
                    progress.advance(task)
                else:
                    yield joblib.delayed(_attempt)(job, r, X, settings)

        parallel = joblib.Parallel(n_jobs, return_as="generator_unordered", batch_size=1)
        with progress:
            for r, result in parallel(calls()):
                progress.advance(task)
                if isinstance(result, str):
                    self.failures[r] = result
                    continue
                if self.checkpoints:
                    self.checkpoints.write(self.paths[r], result)
                yield r, result
        yield from ((r, Checkpoints.read(self.paths[r])) for r in done)

    def _read(self, r: int) -> tuple[Any, str]:
        X, digest = read_recording(self.items[r], self.settings["picks"])
        if self.digests.setdefault(r, digest) != digest:
            raise ValueError("Its data changed during the run.")
        if (first := min(at for at, x in self.digests.items() if x == digest)) != r:
            raise ValueError(f"It holds the same data as '{self.names[first]}', which count once.")
        return X, digest


def _attempt(job: Job, r: int, X: Any, settings: dict[str, Any]) -> tuple[int, Any]:
    """The job's result, or why it failed."""
    try:
        return r, job(X, settings)
    except SystemError:  # which is what compiled code makes of Ctrl-C
        raise
    except Exception as error:
        return r, _reason(error)


def _reason(error: Exception) -> str:
    expected = isinstance(error, ValueError | OSError) and str(error)
    return expected or f"{type(error).__name__}: {error}"
