"""A fit as one HTML page that needs no other file and runs no script. `page.html` is its text."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import arviz as az
import pandas as pd
from jinja2 import Environment, PackageLoader

from bica import plots
from bica.data.positions import with_template_positions
from bica.data.wording import listed
from bica.data.writers import atomic_path, check_writable
from bica.mne_export import iclabel_classes, iclabel_obstacle
from bica.plots.card_panels import card_panels
from bica.plots.diagnostics import slowest_draws
from bica.plots.panels import require_bayesian
from bica.plots.ranking import Card, ranked_cards, ranked_sources, source_card
from bica.report.methods import methods_paragraph
from bica.report.pictures import panel_picture, plot_picture

__all__ = ["methods_paragraph", "write_report"]
# That a page can show legibly.
_MOST = {"rows": 2500, "sources": 64, "cards": 128, "entries": 4096}

_FLAGS = ("converged", "only_upper_bound", "identified", "matters")
_FORMATS: dict[str, Callable[[Any], str]] = {
    "angle": "{:.1f}°".format,
    "degrees": "{:.0f}°".format,
    "recurrence": "{:.2f}".format,
    "variance_share": "{:.1%}".format,
    **dict.fromkeys(["confounded_with", "sources", "channels"], lambda some: listed(some, "{}")),
    "r_hat": "{:.3f}".format,
    "ess": "{:.0f}".format,
    "tail_ess": "{:.0f}".format,
    "mcse_in_sds": "{:.3f}".format,
    **dict.fromkeys(_FLAGS, lambda flag: "yes" if flag else "no"),
}


def write_report(fit: Any, path: str | os.PathLike[str], *, title: str = "") -> None:
    """Write a BICA fit's verdict, a card for each source, and its diagnostics as one HTML page.

    Parameters
    ----------
    fit : BICA
    path : path
        An earlier file there is replaced only once the page is complete.
    title : str, optional
        Names the data, in the page's heading.
    """
    require_bayesian(fit)
    check_writable(path)
    pages = Environment(loader=PackageLoader("bica.report", "."), autoescape=True, trim_blocks=True)
    pages.filters |= {"table": html_table, "number": "{:,}".format}
    page = pages.get_template("page.html").render(
        fit=fit,
        name=title,
        summary=fit.summary(),
        slowest=_slowest(fit),
        chains=_chains(fit),
        draw=partial(_image, fit),
        most=_MOST,
        methods=methods_paragraph(fit),
        **_cards(fit),
    )
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _slowest(fit: Any) -> pd.DataFrame:
    draws = slowest_draws(fit, 12)
    table = draws.coords.to_dataset().to_dataframe().set_index(["kind", "channel"])
    # In sds, since ArviZ takes a quantity in tiny units for a constant.
    scaled = (draws / draws.std(("chain", "draw"))).reset_coords(drop=True).to_dataset()
    scaled = scaled.transpose("chain", "draw", ...)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        table["ess"] = az.ess(scaled, method="bulk")["draws"].to_numpy()
        table["tail_ess"] = az.ess(scaled, method="tail", prob=(0.05, 0.95))["draws"].to_numpy()
        table["mcse_in_sds"] = az.mcse(scaled)["draws"].to_numpy()
    return table.rename_axis(["estimate", "channel"])


def _chains(fit: Any) -> pd.DataFrame:
    statistics = fit.idata_["sample_stats"]
    return pd.DataFrame(
        {
            "divergences": statistics["diverging"].sum("draw").to_series(),
            "acceptance_rate": statistics["acceptance_rate"].mean("draw").to_series(),
            "mean_log_density": statistics["lp"].mean("draw").to_series().map("{:,.1f}".format),
        }
    )


def html_table(frame: pd.DataFrame) -> str:
    cells = frame.reset_index()
    for name in _FORMATS.keys() & cells.columns:
        cells[name] = cells[name].map(_FORMATS[name], na_action="ignore")
    return cells.rename(columns=lambda name: name.replace("_", " ")).to_html(
        index=False, border=0, escape=True, na_rep="", float_format="{:.4g}".format
    )


def _image(fit: Any, name: str) -> dict[str, Any]:
    """That figure of `bica.plots`."""
    options: dict[str, Any] = {}
    if name in ("sources", "mixing", "densities", "checks"):
        options["which"] = ranked_sources(fit)[: _MOST["sources"]]
    if name == "sources":
        start = int(min(fit.kept_rows_[0], max(0, len(fit.index_) - _MOST["rows"])))
        options["rows"] = slice(start, start + _MOST["rows"])
    return plot_picture(getattr(plots, name), fit, **options)


def _cards(fit: Any) -> dict[str, Any]:
    """The values that `cards.html` shows."""
    panels, obstacle = card_panels(fit, None, 0.9), iclabel_obstacle(fit.info_)
    classes = None if obstacle else iclabel_classes(fit)
    shown = ranked_sources(fit)[: _MOST["cards"]]

    def entry(card: Card) -> dict[str, Any]:
        first, is_group = card.sources[0], len(card.sources) > 1
        facts = fit.verdicts_.loc[first]
        members = [source for source in card.sources if is_group and source in shown]
        label = ""
        if classes is not None:
            shares = fit.verdicts_["variance_share"][card.sources]
            chances = shares @ classes.loc[card.sources] / shares.sum()
            label = f"{chances.idxmax()} {chances.max():.0%}"
        return {
            "card": card,
            "label": label,
            "recurrence": (fit.groups_.loc[facts["group"]] if is_group else facts)["recurrence"],
            "pictures": [panel_picture(panel, card) for panel in panels],
            "members": [entry(source_card(fit, source)) for source in members],
        }

    has_maps = panels[0].name.endswith("map")
    return {
        "entries": [entry(card) for card in ranked_cards(fit) if card.sources[0] in shown],
        "unshown": fit.n_components_ - len(shown),
        "has_maps": has_maps,
        "template_positions": has_maps and with_template_positions(fit.info_) is not fit.info_,
        "iclabel_obstacle": obstacle,
    }
