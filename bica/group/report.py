"""A group as one HTML page that needs no other file and runs no script. `page.html` is its text."""

import os
from functools import partial
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader

from bica.data.writers import atomic_path, check_writable
from bica.group import plots
from bica.plots import mixing
from bica.report import html_table
from bica.report.pictures import plot_picture

_MOST_ENTRIES = 4096  # of the maps, that a page can show as a table


def write_group_report(group: Any, path: str | os.PathLike[str], *, title: str = "") -> None:
    """Write a GroupBICA's verdicts, maps, spreads and recordings as one HTML page."""
    summary = group.summary()
    check_writable(path)
    loader = ChoiceLoader([PackageLoader(name, ".") for name in ("bica.group", "bica.report")])
    pages = Environment(loader=loader, autoescape=True, trim_blocks=True)
    pages.filters["table"] = html_table
    figures: dict[str, Any] = {"mixing": mixing}
    figures |= {"spreads": plots.spreads, "presence": plots.presence}
    if plots.head(group):
        figures["mixing"] = plots.scalp_maps
    fitted = summary.recordings.query("failure.isna()").drop(columns="failure")
    page = pages.get_template("page.html").render(
        group=group,
        name=title,
        summary=summary,
        recordings=fitted.rename(columns={"channels": "n channels", "sources": "n sources"}),
        pictures={name: partial(plot_picture, plot, group) for name, plot in figures.items()},
        most_entries=_MOST_ENTRIES,
    )
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
