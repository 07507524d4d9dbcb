"""The `bica` command. Each subcommand is a module with a `run`, imported only when chosen."""

import re
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from bica.cli.options import READING, build_parser, flag

_SIGNALLED = 128  # the shell's convention for an exit status is this plus the signal's number


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    options, received = build_parser().parse_args(arguments), [signal.SIGINT]

    def interrupt(number: Any, frame: Any) -> None:
        # Schedulers often signal twice, and the second must not cut short the saving of the draws.
        signal.signal(number, signal.SIG_IGN)
        received.append(number)
        raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGTERM, interrupt)
    try:
        with warnings.catch_warnings(action="default" if options.debug else "ignore"):
            import_module(f"bica.cli.{options.command}").run(options)
    except (KeyboardInterrupt, Exception) as error:
        if options.debug:
            raise
        if _is_interrupt(error):
            print("bica: interrupted.", file=sys.stderr)
            return _SIGNALLED + received[-1]
        print(f"bica: error: {_explained(error)}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 0


def _is_interrupt(error: BaseException | None) -> bool:
    """Compiled code turns Ctrl-C into a SystemError, with the interrupt as its cause."""
    return error is not None and (
        isinstance(error, KeyboardInterrupt) or _is_interrupt(error.__cause__)
    )


def _explained(error: BaseException) -> str:
    """The message, with Python's names for options spelt as flags."""
    if not isinstance(error, ValueError | OSError | MemoryError):
        return f"{type(error).__name__}: {error}. Run again with --debug to see where."
    message = re.sub(f"`({'|'.join(READING)})`", lambda name: flag(name[1]), str(error))
    return re.sub(r"(?<!\()\bn_components\b", "--sources", message) or "There is too little memory."
