"""`bica fit`."""

import textwrap
import warnings
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bica
from bica.cli import group
from bica.cli.clean import check_removal, cleaned_output, write_cleaned
from bica.cli.options import MODEL, READING, SAMPLING, flag, given
from bica.cli.outputs import check_outputs, claimed, identity, named_after, say
from bica.data.columns import find_columns
from bica.data.readers import FileTable, read_table
from bica.data.wording import counted, listed
from bica.data.writers import write_csv

# The tables that only a posterior gives, each with a part of its header.
_POSTERIOR_TABLES = {"intervals": b",source_0_lower,", "verdicts": b"source,verdict,"}
_TABLES = ("sources", "mixing", *_POSTERIOR_TABLES)
_MOST_PRINTED = 12  # sources of a point estimate


def run(options: Namespace) -> None:
    _check_options(options)
    if options.group:
        return group.run(options)
    data, labels = _read(options)
    (_fit_posterior if options.method == "bica" else _fit_point)(options, data, labels)


def _check_options(options: Namespace) -> None:
    if options.jobs == 0:
        raise ValueError("--jobs cannot be 0. Give a number of cores, or -1 for all.")
    if options.method == "mica" and options.blocks is not None:
        raise ValueError("--method mica takes no --blocks. Use bica, covariance, fisher or lagged.")
    if options.remove and not options.cleaned:
        raise ValueError("--remove needs --cleaned, which names the file to write.")
    if options.method == "bica":
        return
    if (
        options.method != "mica"
        and options.lags is not None
        and (options.method != "lagged" or options.lags == "auto")
    ):
        raise ValueError("--lags is for --method bica and mica, or as a number for lagged.")
    outputs = ["out", "report", "cleaned"]
    unusable = [flag(name) for name in given(options, MODEL, SAMPLING, outputs)]
    if unusable := unusable + ["--sources auto"] * (options.sources == "auto"):
        raise ValueError(
            f"--method {options.method} gives a point estimate, which is written with --csv. "
            f"Only --method bica takes {listed(unusable, '{}')}."
        )


def _read(options: Namespace) -> tuple[FileTable, dict[str, Any]]:
    """The channels, and the keyword that gives each row's block if a column holds it."""
    reading = given(options, READING)
    by_column = isinstance(options.blocks, str)
    if by_column:
        reading["index"] = [*reading.get("index", []), options.blocks]
    table = read_table(options.file, **reading)
    frame = table.frame
    channels = f"{counted(frame.columns, 'channel')}: {listed(frame.columns)}"
    say(f"Read {counted(frame, 'row')} of {channels}.", *table.notes, "")
    if not by_column:
        return table, {}
    [level] = find_columns(options.blocks, [str(name) for name in frame.index.names])
    return table, {"blocks": frame.index.get_level_values(level).to_numpy()}


def _block_count(options: Namespace) -> dict[str, Any]:
    return {"blocks": options.blocks} if isinstance(options.blocks, int) else {}


def _table_paths(folder: Path | None) -> list[tuple[Path | None, str]]:
    """Outputs for `check_outputs`. A folder that is yet to be made stands for its files."""
    if folder is None or not folder.exists():
        return [(folder, "")]
    if not folder.is_dir():
        raise ValueError(f"--csv takes a folder, and {folder} is a file. Name another.")
    return [(folder / f"{name}.csv", ".csv") for name in _TABLES]


def _fit_posterior(options: Namespace, data: FileTable, labels: dict[str, Any]) -> None:
    out = options.out or named_after(options.file[0], ".nc")
    outputs = [(out, ".nc"), (options.report, ".html .htm"), cleaned_output(options.cleaned, data)]
    check_outputs([*outputs, *_table_paths(options.csv)], *options.file)
    if options.cleaned:
        check_removal(options.remove, data.info)
    earlier = identity(out) if options.out else None
    fit = bica.BICA(
        options.sources or "auto",
        n_jobs=options.jobs,
        random_state=options.seed,
        progressbar=not options.quiet,
        **given(options, MODEL, SAMPLING, ["lags"]),
        **_block_count(options),
    ).fit(data.table, **labels)

    # Part of a fit must not replace a whole one, and another run may have written there since.
    interrupted = fit.posterior_.attrs["stopped"] == "interrupted"
    try:
        with claimed(out, None if interrupted else earlier) as out:
            fit.save(out)
    except OSError:
        say(fit.summary())
        raise
    try:
        say(summary := fit.summary(), "")
    finally:
        say(f"Wrote the fit to {out}.")
    if interrupted:
        raise KeyboardInterrupt
    if options.csv:
        _write_tables(
            options.csv,
            **_source_tables(fit, data.frame, labels),
            mixing=summary.mixing,
            verdicts=summary.sources,
        )
    if options.report:
        from bica.report import write_report

        write_report(fit, options.report, title=", ".join(path.name for path in options.file))
        say(f"Wrote the report to {options.report}.")
    if options.cleaned:
        write_cleaned(fit, data, options.remove, options.cleaned)


def _source_tables(
    fit: Any, frame: pd.DataFrame, labels: dict[str, Any]
) -> dict[str, pd.DataFrame]:
    """A row with no data is left empty, where the posterior would only repeat the prior."""
    means = fit.transform(frame, **labels)
    ends = np.stack(fit.source_interval(frame, **labels), axis=-1).reshape(len(frame), -1)
    empty = frame.iloc[:, fit.kept_channels_].isna().all(axis=1).to_numpy()
    means[empty] = ends[empty] = np.nan
    names = [f"{name}_{end}" for name in _source_names(fit) for end in ("lower", "upper")]
    return {
        "sources": pd.DataFrame(means, frame.index, _source_names(fit)),
        "intervals": pd.DataFrame(ends, frame.index, names),
    }


def _fit_point(options: Namespace, data: FileTable, labels: dict[str, Any]) -> None:
    frame, folder = data.frame, options.csv or named_after(options.file[0], f"-{options.method}")
    check_outputs(_table_paths(folder), *options.file)
    if options.method == "mica":
        fit = bica.MICA(options.sources, random_state=options.seed, **given(options, ["lags"]))
    else:
        settings = _block_count(options) | given(options, ["lags"])
        fit = bica.BlockICA(options.sources, method=options.method, **settings)
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        fit.fit(data.table, **labels)

    mixing = pd.DataFrame(fit.mixing_, pd.Index(frame.columns, name="channel"), _source_names(fit))
    say(f"{counted(mixing.columns, 'source')} by {options.method}: no intervals, and no verdicts.")
    if options.method == "mica" and options.lags:
        say(f"Each source has a memory of {counted(range(fit.lags_), 'row')}.")
    say(*(textwrap.fill(f"Warning: {doubt.message}", 100) for doubt in doubts))
    if fit.n_components_ <= _MOST_PRINTED:
        say("", "Mixing matrix", mixing.to_string(float_format="{:.4g}".format), "")
    sources = pd.DataFrame(fit.transform(frame), frame.index, mixing.columns)
    with nullcontext(folder) if options.csv else claimed(folder) as folder:
        _write_tables(folder, sources=sources, mixing=mixing)
    _remove_posterior_tables(folder)


def _remove_posterior_tables(folder: Path) -> None:
    """An earlier run's intervals and verdicts are for the sources that have just been replaced."""
    for name, header in _POSTERIOR_TABLES.items():
        if (path := folder / f"{name}.csv").is_file():
            with path.open("rb") as file:
                is_bicas = header in file.readline()
            if is_bicas:
                path.unlink()
                say(f"Removed {path}, which described the earlier sources.")


def _source_names(fit: Any) -> list[str]:
    return [f"source_{source}" for source in range(fit.n_components_)]


def _write_tables(folder: Path, **tables: pd.DataFrame) -> None:
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        unnamed = table.index.names == [None]
        write_csv(table.rename_axis("row") if unnamed else table, folder / f"{name}.csv")
    say(f"Wrote {listed(list(tables), '{}.csv')} to {folder}.")
