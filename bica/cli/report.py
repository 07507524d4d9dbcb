"""`bica report`."""

from argparse import Namespace
from contextlib import nullcontext

from bica.cli.outputs import check_outputs, claimed, named_after, say
from bica.group.estimator import GroupBICA, load
from bica.group.report import write_group_report
from bica.report import write_report


def run(options: Namespace) -> None:
    out = options.out or named_after(options.file, ".html")
    check_outputs([(out, ".html .htm")], options.file)
    fit = load(options.file)
    with nullcontext(out) if options.out else claimed(out) as out:
        write = write_group_report if isinstance(fit, GroupBICA) else write_report
        write(fit, out, title=options.file.name)
    say(f"Wrote the report to {out}.")
