"""Every flag of the command line. Nothing heavy is imported, so that --help is instant."""

import csv
import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

# The words that --remove takes, and ICLabel's classes for them.
ARTEFACTS = {
    "eye": "eye blink",
    "muscle": "muscle artifact",
    "heart": "heart beat",
    "line": "line noise",
    "channel": "channel noise",
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _whole(least: int, *words: str) -> Callable[[str], int | str]:
    def parse(text: str) -> int | str:
        if text in words:
            return text
        if text.isdecimal() and int(text) >= least:
            return int(text)
        wanted = " or ".join([f"a whole number from {least} up", *words])
        raise ArgumentTypeError(f"give {wanted}, not {text!r}")

    return parse


def _names(text: str) -> list[str]:
    return next(csv.reader([text], skipinitialspace=True), [])


def _removable(text: str) -> list[str]:
    words = [word.strip().lower() for word in _names(text)]
    if not words or not all(word.isdecimal() or word in ARTEFACTS for word in words):
        raise ArgumentTypeError(f"give source numbers or {', '.join(ARTEFACTS)}, not {text!r}")
    return words


def _truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentTypeError(f"give true or false, not {text!r}")
    return text.lower() == "true"


def _count_or_share(text: str) -> float | str:
    is_share = re.fullmatch(r"0?\.\d*[1-9]\d*", text)
    return float(text) if is_share else _whole(1, "auto")(text)


def _count_or_column(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


_LIST: dict[str, Any] = {"type": _names, "action": "extend", "metavar": "A,B"}
_COUNT: dict[str, Any] = {"type": _whole(1), "metavar": "N"}
_FROM_ZERO: dict[str, Any] = {"type": _whole(0), "metavar": "N"}
_FILES: dict[str, Any] = {
    "type": Path,
    "nargs": "+",
    "metavar": "FILE",
    "help": "a text table, xlsx, Parquet, npy, npz, mat, EDF, FIF, EEGLAB, or one or more WAVs",
}
_REMOVE: dict[str, Any] = _LIST | {
    "type": _removable,
    "help": f"source numbers, or ICLabel's classes (default: {','.join(ARTEFACTS)})",
}

# The keys are the parameters of `read_table`.
READING: dict[str, dict[str, Any]] = {
    "columns": _LIST | {"help": "the only channels to use: names, or positions from 0"},
    "drop": _LIST | {"help": "columns to leave out"},
    "index": _LIST | {"help": "columns that label the rows; dates, text and counters always do"},
    "transpose": {"action": "store_true", "help": "the file has a row for each channel"},
    "missing": {"action": "append", "metavar": "CODE", "help": "means missing; may be repeated"},
    "separator": {"metavar": "CHAR", "help": "one character, 'tab' or 'space'"},
    "decimal": {"metavar": "CHAR", "help": "'.' or ','"},
    "encoding": {"metavar": "NAME", "help": "such as cp1252 or utf-16 (default: UTF-8)"},
    "header": {"type": _truth, "metavar": "true|false", "help": "whether a row names the columns"},
    "skip_rows": _FROM_ZERO | {"help": "lines to ignore at the top"},
    "sheet": {"metavar": "NAME", "help": "the worksheet of an xlsx file"},
    "variable": {"metavar": "NAME", "help": "the array in an npz or mat file"},
    "high_pass": {"type": float, "metavar": "HZ", "help": "filter a recording first; try 1"},
    "average_reference": {"action": "store_true", "help": "re-reference EEG to its average"},
    "montage": {"metavar": "NAME|FILE", "help": "the electrodes' positions, such as biosemi64"},
}
# The keys of these two are parameters of `BICA`.
MODEL: dict[str, dict[str, Any]] = {
    "prior": {"help": "on the mixing matrix, such as normal (the default) or lu"},
    "noise": {
        "choices": ["auto", "none", "shared", "channel"],
        "help": "no noise term, one noise sd, or one for each channel (default: auto)",
    },
    "correction": {
        "action": BooleanOptionalAction,
        "help": "widen intervals that misfit would make too narrow (the default)",
    },
    "thin": {
        "type": _whole(1, "auto"),
        "metavar": "N|auto",
        "help": "fit every Nth row, with no lags",
    },
}
SAMPLING: dict[str, dict[str, Any]] = {
    "draws": _COUNT | {"help": "in each chain (default: until they converge)"},
    "max_draws": _COUNT | {"help": "the budget in each chain (default: by the data's size)"},
    "tune": _FROM_ZERO | {"help": "warm-up sweeps in each chain"},
    "chains": _COUNT | {"help": "default: 4"},
}
_RUNNING: dict[str, dict[str, Any]] = {
    "jobs": {"type": int, "default": -1, "metavar": "N", "help": "cores to use (default: all)"},
    "seed": _FROM_ZERO | {"help": "makes the run repeatable"},
    "quiet": {"action": "store_true", "help": "show no progress bar"},
}


def given(options: Any, *groups: Iterable[str]) -> dict[str, Any]:
    """The options in these groups that the user set. The library has the defaults."""
    values = {name: getattr(options, name) for group in groups for name in group}
    return {name: value for name, value in values.items() if value is not None}


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="bica",
        description="Bayesian independent component analysis: mixing, sources and noise, with "
        "intervals. Start with 'bica demo'; 'bica fit --help' lists a command's options.",
    )
    parser.add_argument("--version", action="version", version=f"bica {version('bica')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose, add_options in [
        ("demo", "separate a simulated mixture, beside FastICA and the truth", _demo),
        ("fit", "separate the channels of a file, print a summary and save the fit", _fit),
        ("report", "write a saved fit as one HTML page", _report),
        ("clean", "write a file's data without some of a saved fit's sources", _clean),
        ("compare", "score methods on many simulated mixtures", _compare),
    ]:
        command = commands.add_parser(name, help=purpose, description=purpose)
        add_options(command)
        command.add_argument("--debug", action="store_true", help="show warnings and tracebacks")
    return parser


def _add(command: ArgumentParser, title: str, flags: dict[str, dict[str, Any]]) -> None:
    group = command.add_argument_group(title)
    for name, settings in flags.items():
        group.add_argument(*dict.fromkeys([flag(name), f"--{name}"]), **settings)


def _demo(command: ArgumentParser) -> None:
    _add(command, "sampling", SAMPLING | _RUNNING)
    command.set_defaults(seed=0)


def _fit(command: ArgumentParser) -> None:
    command.usage = "%(prog)s FILE [options]"
    command.add_argument("file", **_FILES)
    outputs = {
        "out": {"metavar": "FIT.nc", "help": "default: a new file here, named after FILE"},
        "report": {"metavar": "PAGE.html", "help": "also write the verdict and figures"},
        "csv": {"metavar": "FOLDER", "help": "also write sources, intervals, mixing and verdicts"},
        "cleaned": {"metavar": "DATA.fif", "help": "also write the data less some sources"},
    }
    paths = {name: rest | {"type": Path} for name, rest in outputs.items()}
    _add(command, "output", paths | {"remove": _REMOVE})
    separating: dict[str, dict[str, Any]] = {
        "sources": {
            "type": _count_or_share,
            "metavar": "N|SHARE|auto",
            "help": "a count, or a share of the variance such as 0.99 (default: auto for bica, "
            "and the data's rank for the other methods)",
        },
        "method": {
            "choices": ["bica", "mica", "covariance", "fisher", "lagged"],
            "default": "bica",
            "help": "all but bica (the default) are quick point estimates, written as CSV",
        },
        "lags": {
            "type": _whole(0, "auto"),
            "metavar": "N|auto",
            "help": "earlier rows that predict a source (default: auto for bica, 0 for mica)",
        },
        "blocks": {
            "type": _count_or_column,
            "metavar": "N|COLUMN",
            "help": "let the sources change between N stretches, or with a column's labels",
        },
    }
    several = {"action": "store_true", "help": "each FILE is a recording: find what they share"}
    _add(command, "model", separating | MODEL | {"group": several})
    _add(command, "reading the file", READING)
    _add(command, "sampling", SAMPLING | _RUNNING)


def _report(command: ArgumentParser) -> None:
    command.add_argument("file", type=Path, metavar="FIT.nc", help="from 'bica fit' or BICA.save")
    command.add_argument(
        "--out", type=Path, metavar="PAGE.html", help="default: a new file here, named after FIT"
    )


def _clean(command: ArgumentParser) -> None:
    command.usage = "%(prog)s FIT.nc FILE --out CLEANED [options]"
    command.add_argument("fit", type=Path, metavar="FIT.nc", help="from 'bica fit' or BICA.save")
    command.add_argument("file", **_FILES)
    out = {"type": Path, "required": True, "help": "ends in .fif for a recording, or else .csv"}
    _add(command, "output", {"out": out | {"metavar": "CLEANED"}, "remove": _REMOVE})
    _add(command, "reading the file", READING)


def _compare(command: ArgumentParser) -> None:
    methods = "of BICA, BICA-LU and, by default, MICA, FastICA, Picard, JADE, PearsonICA, jamica"
    study: dict[str, dict[str, Any]] = {
        "methods": _LIST | {"help": methods},
        "cases": _LIST | {"help": "such as thesis (the default), oblique, tall or 'II(c)'"},
        "runs": _COUNT | {"help": "data sets for each case (default: 20)"},
        "rows": _COUNT | {"help": "default: the case's own"},
        "noise": {"type": float, "metavar": "SD", "help": "default: the case's own"},
        "scaling": {"choices": ["variance", "thesis"], "help": "of the Amari error"},
        "bootstrap": {"type": int, "metavar": "N", "help": "refits for intervals (default: 20)"},
    }
    _add(command, "study", study | _RUNNING)
    outputs = {
        "csv": {"metavar": "RUNS.csv", "help": "write every run's scores"},
        "plot": {"metavar": "BOXES.png", "help": "write box plots, as PNG, PDF or SVG"},
    }
    _add(command, "output", {name: rest | {"type": Path} for name, rest in outputs.items()})
