"""`bica fit`."""

import textwrap
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bica
from bica.cli.options import MODEL, READING, SAMPLING, flag, given
from bica.cli.outputs import check_outputs, named_after, say, unused
from bica.data.columns import find_columns
from bica.data.readers import read_table
from bica.data.wording import counted, listed
from bica.data.writers import write_csv

_POINT_TABLES = ("sources", "mixing")
_TABLES = (*_POINT_TABLES, "intervals", "verdicts")
_MOST_PRINTED = 12  # sources of a point estimate


def run(options: Namespace) -> None:
    _check_options(options)
    frame, labels = _read(options)
    (_fit_posterior if options.method == "bica" else _fit_point)(options, frame, labels)


def _check_options(options: Namespace) -> None:
    if options.jobs == 0:
        raise ValueError("--jobs cannot be 0. Give a number of cores, or -1 for all.")
    if options.method == "mica" and options.blocks is not None:
        raise ValueError("--method mica takes no --blocks. Use bica, covariance, fisher or lagged.")
    if options.method == "bica":
        return
    if (
        options.method != "mica"
        and options.lags is not None
        and (options.method != "lagged" or options.lags == "auto")
    ):
        raise ValueError("--lags is for --method bica and mica, or as a number for lagged.")
    unusable = [flag(name) for name in given(options, MODEL, SAMPLING, ["out", "report"])]
    if unusable := unusable + ["--sources auto"] * (options.sources == "auto"):
        raise ValueError(
            f"--method {options.method} gives a point estimate, which is written with --csv. "
            f"Only --method bica takes {listed(unusable, '{}')}."
        )


def _read(options: Namespace) -> tuple[pd.DataFrame, dict[str, Any]]:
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
        return frame, {}
    [level] = find_columns(options.blocks, [str(name) for name in frame.index.names])
    return frame, {"blocks": frame.index.get_level_values(level).to_numpy()}


def _block_count(options: Namespace) -> dict[str, Any]:
    return {"blocks": options.blocks} if isinstance(options.blocks, int) else {}


def _table_paths(folder: Path | None, names: tuple[str, ...]) -> list[tuple[Path | None, str]]:
    """Outputs for `check_outputs`. A folder that is yet to be made stands for its files."""
    if folder is None or not folder.exists():
        return [(folder, "")]
    if not folder.is_dir():
        raise ValueError(f"--csv takes a folder, and {folder} is a file. Name another.")
    return [(folder / f"{name}.csv", ".csv") for name in names]


def _fit_posterior(options: Namespace, frame: pd.DataFrame, labels: dict[str, Any]) -> None:
    out = options.out or named_after(options.file, ".nc")
    tables = _table_paths(options.csv, _TABLES)
    check_outputs([(out, ".nc"), (options.report, ".html .htm"), *tables], options.file)
    fit = bica.BICA(
        options.sources or "auto",
        n_jobs=options.jobs,
        random_state=options.seed,
        progressbar=not options.quiet,
        **given(options, MODEL, SAMPLING, ["lags"]),
        **_block_count(options),
    ).fit(frame, **labels)

    # Part of a fit must not replace a whole one, and another run may have taken the default name.
    interrupted = fit.posterior_.attrs["stopped"] == "interrupted"
    out = unused(out) if interrupted or not options.out else out
    try:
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
            **_source_tables(fit, frame, labels),
            mixing=summary.mixing,
            verdicts=summary.sources,
        )
    if options.report:
        from bica.report import write_report

        write_report(fit, options.report, title=options.file.name)
        say(f"Wrote the report to {options.report}.")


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


def _fit_point(options: Namespace, frame: pd.DataFrame, labels: dict[str, Any]) -> None:
    folder = options.csv or named_after(options.file, f"-{options.method}")
    check_outputs(_table_paths(folder, _POINT_TABLES), options.file)
    if options.method == "mica":
        fit = bica.MICA(options.sources, random_state=options.seed, **given(options, ["lags"]))
    else:
        settings = _block_count(options) | given(options, ["lags"])
        fit = bica.BlockICA(options.sources, method=options.method, **settings)
    with warnings.catch_warnings(record=True) as doubts:
        warnings.simplefilter("always", UserWarning)
        fit.fit(frame, **labels)

    mixing = pd.DataFrame(fit.mixing_, pd.Index(frame.columns, name="channel"), _source_names(fit))
    say(f"{counted(mixing.columns, 'source')} by {options.method}: no intervals, and no verdicts.")
    if options.method == "mica" and options.lags:
        say(f"Each source has a memory of {counted(range(fit.lags_), 'row')}.")
    say(*(textwrap.fill(f"Warning: {doubt.message}", 100) for doubt in doubts))
    if fit.n_components_ <= _MOST_PRINTED:
        say("", "Mixing matrix", mixing.to_string(float_format="{:.4g}".format), "")
    sources = pd.DataFrame(fit.transform(frame), frame.index, mixing.columns)
    _write_tables(folder if options.csv else unused(folder), sources=sources, mixing=mixing)


def _source_names(fit: Any) -> list[str]:
    return [f"source_{source}" for source in range(fit.n_components_)]


def _write_tables(folder: Path, **tables: pd.DataFrame) -> None:
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        unnamed = table.index.names == [None]
        write_csv(table.rename_axis("row") if unnamed else table, folder / f"{name}.csv")
    say(f"Wrote {listed(list(tables), '{}.csv')} to {folder}.")
