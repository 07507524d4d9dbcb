"""`bica fit --group`."""

from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import bica
from bica.cli.options import MODEL, READING, SAMPLING, flag, given
from bica.cli.outputs import check_outputs, claimed, identity, named_after, say
from bica.data.readers import read_table
from bica.data.wording import counted, listed
from bica.data.writers import write_csv

_TABLES = ("sources", "recordings", "presence", "mixing")


def run(options: Namespace) -> None:
    _check_options(options)
    out = options.out or named_after(Path("group"), ".nc")
    tables = [options.csv / f"group-{name}.csv" for name in _TABLES] if options.csv else []
    checked = (
        [(x, ".csv") for x in tables] if tables and options.csv.exists() else [(options.csv, "")]
    )
    check_outputs([(out, ".nc"), (options.report, ".html .htm"), *checked], *options.file)
    earlier = identity(out) if options.out else None
    # Not after a numbered default name, which changes once a run with a failed file has taken it.
    folder = Path(f"{options.out or 'group.nc'}.parts")
    say(f"Fitting {counted(options.file, 'file')}. The work so far is kept in {folder}.", "")
    group = bica.GroupBICA(
        options.sources or "auto",
        folder=folder,
        n_jobs=options.jobs,
        random_state=options.seed,
        progressbar=not options.quiet,
        **given(options, MODEL, SAMPLING, ["lags", "blocks"]),
    ).fit({path: partial(_read, path, given(options, READING)) for path in options.file})

    say(summary := group.summary(), "")
    with claimed(out, earlier) as out:
        group.save(out)
    say(f"Wrote the group to {out}.")
    if options.csv:
        options.csv.mkdir(exist_ok=True)
        for name, path in zip(_TABLES, tables, strict=True):
            write_csv(getattr(summary, name), path)
        say(f"Wrote {listed([path.name for path in tables], '{}')} to {options.csv}.")
    if options.report:
        from bica.group.report import write_group_report

        write_group_report(group, options.report, title=out.name)
        say(f"Wrote the report to {options.report}.")
    if failed := list(group.failures_):
        raise ValueError(
            f"{counted(failed, 'file')} could not be fitted: {listed(failed)}. The results are "
            f"for the others, and a second run will reuse their work in {folder}."
        )
    for path in group.checkpoints_:
        path.unlink(missing_ok=True)
    with suppress(OSError):  # it may hold the work of a run with other files or settings
        folder.rmdir()


def _read(path: Path, reading: dict[str, Any]) -> Any:
    return read_table(path, **reading).table


def _check_options(options: Namespace) -> None:
    if len(options.file) < 2:
        raise ValueError("--group needs at least two files, one for each recording.")
    unusable = [flag(name) for name in given(options, ["prior", "cleaned"])]
    unusable += [f"--method {options.method}"] * (options.method != "bica")
    if unusable := unusable + ["--blocks with a column"] * isinstance(options.blocks, str):
        raise ValueError(f"--group does not go with {listed(unusable, '{}')}.")
    if len(set(options.file)) < len(options.file):
        raise ValueError("A file is named twice. Each recording can count only once.")
