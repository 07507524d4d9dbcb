"""`bica report`."""

from argparse import Namespace

from bica.cli.outputs import check_outputs, named_after, say
from bica.estimator import load
from bica.report import write_report


def run(options: Namespace) -> None:
    out = options.out or named_after(options.file, ".html")
    check_outputs([(out, ".html .htm")], options.file)
    write_report(load(options.file), out, title=options.file.name)
    say(f"Wrote the report to {out}.")
