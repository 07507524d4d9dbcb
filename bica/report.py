"""A fit as one HTML page that needs no other file and runs no script."""

import io
import os
import warnings
from base64 import b64encode
from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from bica import plots
from bica.data.wording import counted, listed
from bica.data.writers import atomic_path, check_writable
from bica.plots.diagnostics import slowest_draws
from bica.plots.panels import require_bayesian
from bica.posterior.containers import az
from bica.posterior.summary import Summary

_MOST_ROWS = 2500
_MOST_SOURCES = 64
_MOST_ENTRIES = 4096
_SLOWEST = 12
_DPI = 130

_MEANINGS = {
    "near-Gaussian": "too like Gaussian noise to be separated from its partners. Use them together",
    "chains disagree": "the chains found different answers. Try more draws or fewer sources",
    "poorly determined": "the data leave its direction wide open. More rows would help",
    "restarts disagree": "searches from other starts found other sources. Try fewer sources",
    "slow to converge": "its intervals did not settle within the budget. Try more draws",
}
_FORMATS: dict[str, Callable[[Any], str]] = {
    "angle": "{:.1f}°".format,
    "variance_share": "{:.1%}".format,
    "confounded_with": lambda others: listed(others, "{}"),
    "r_hat": "{:.3f}".format,
    "ess": "{:.0f}".format,
    "tail_ess": "{:.0f}".format,
    "mcse_in_sds": "{:.3f}".format,
    "converged": lambda flag: "yes" if flag else "no",
    "only_upper_bound": lambda flag: "yes" if flag else "no",
}
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #222; background: white;
  max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h1 {{ font-size: 1.1rem; font-weight: normal; color: #555 }}
h2 {{ margin: 2.5rem 0 0.3rem }}
#verdict {{ border-left: 6px solid; padding: 0.2rem 1.2rem }}
#verdict h2 {{ margin-top: 0.7rem }}
#verdict.good {{ border-color: #1f66a8; background: #edf4fa }}
#verdict.doubtful {{ border-color: #c8570f; background: #fdf2e9 }}
img {{ display: block; max-width: 100%; margin: 1rem 0 }}
.table {{ overflow-x: auto; margin: 1rem 0 }}
table {{ border-collapse: collapse; font-size: 0.9rem; font-variant-numeric: tabular-nums }}
th, td {{ text-align: right; padding: 0.15rem 0.7rem; border-bottom: 1px solid #ddd;
  white-space: nowrap }}
summary {{ cursor: pointer }}
</style>
</head>
<body>
<h1>{title}</h1>
{body}
</body>
</html>
"""


def write_report(fit: Any, path: str | os.PathLike[str], *, title: str = "") -> None:
    """Write the verdict, figures and diagnostics of a BICA fit as one HTML page.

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
    summary = fit.summary()
    parts = [*_verdict(fit, summary), *_results(fit, summary), *_checks(fit), *_diagnostics(fit)]
    heading = "Bayesian ICA" + (f" of {title}" if title else "")
    page = _PAGE.format(title=escape(heading), body="\n".join(parts))
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _verdict(fit: Any, summary: Summary) -> list[str]:
    good, count = int(fit.identified_.sum()), fit.n_components_
    if not good:
        headline = "No source is identified: do not interpret these results."
    elif not fit.converged_:
        headline = "The sampling did not converge: treat these results as provisional."
    else:
        share = "every source is" if good == count else f"{good} of the {count} sources"
        share += "" if good == count else " is" if good == 1 else " are"
        headline = f"The sampling converged, and {share} identified."
    tone = "good" if fit.converged_ and good == count else "doubtful"
    return [
        f'<section id="verdict" class="{tone}">',
        _tag("h2", headline),
        *(_tag("p", sentence) for sentence in summary.verdict),
        "</section>",
        _items(summary.notes),
    ]


def _results(fit: Any, summary: Summary) -> list[str]:
    causes = set(summary.sources["verdict"])
    rows, entries = len(fit.index_), len(summary.mixing)
    start = int(min(fit.kept_rows_[0], max(0, rows - _MOST_ROWS)))
    shown = slice(start, start + _MOST_ROWS)
    excerpt = f" This is an excerpt: {_MOST_ROWS:,} of the {rows:,} rows." * (rows > _MOST_ROWS)
    if fit.n_components_ > _MOST_SOURCES:
        excerpt += f" Figures with a panel for each source show {_MOST_SOURCES}, identified first."
    return [
        *_section(
            "Which sources can be trusted",
            "A source is identified if the data single it out from the others. The angle is the "
            "uncertainty in its direction: two estimates 18° apart correlate at 0.95.",
        ),
        _items([f"{cause}: {text}." for cause, text in _MEANINGS.items() if cause in causes]),
        _figure(partial(plots.reliability, fit), "Each source's angular uncertainty and verdict"),
        _folded("As a table", _table(summary.sources)),
        *_section(
            "Sources",
            "Each has variance 1, and its sign is arbitrary. Orange ones are not identified."
            + excerpt,
        ),
        _panels(partial(plots.sources, rows=shown), fit, "The sources, with credible bands"),
        *_section("Mixing", "How much of each source is in each channel."),
        _panels(plots.mixing, fit, "The mixing matrix, with credible intervals"),
        _folded("As a table, in the data's units", _table(summary.mixing))
        if entries <= _MOST_ENTRIES
        else _tag("p", f"Its {entries:,} entries are in summary().mixing."),
        _folded(f"The noise sd, with {summary.prob:.0%} intervals", _table(summary.noise))
        if len(summary.noise)
        else "",
        *_section(
            "Densities",
            "The shape that was learned for each source"
            + "'s innovations, which are what its earlier rows do not predict" * bool(fit.lags_)
            + "."
            + " The histogram still holds noise, so it is the dashed curve that should match it."
            * (fit.noise_ != "none"),
        ),
        _panels(plots.densities, fit, "The learned densities, over histograms"),
    ]


def _checks(fit: Any) -> list[str]:
    parts = [
        *_section(
            "Does the model fit?",
            "The data beside data simulated from the fit. Points far outside the grey band show "
            "where a density is wrong. A Gaussian source would give a straight line.",
        ),
        _panels(plots.checks, fit, "Quantiles of the data against those of replicates"),
    ]
    if fit.n_components_ > 1:
        parts += [
            _tag("p", "A dot below marks two sources that are not fully independent."),
            _figure(partial(plots.dependence, fit), "Dependence left between the sources"),
        ]
    return parts


def _diagnostics(fit: Any) -> list[str]:
    draws = slowest_draws(fit, _SLOWEST)
    table = draws.coords.to_dataset().to_dataframe().set_index(["kind", "channel"])
    # In sds, since ArviZ takes a quantity in tiny units for a constant.
    scaled = (draws / draws.std(("chain", "draw"))).reset_coords(drop=True).to_dataset()
    scaled = scaled.transpose("chain", "draw", ...)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        table["ess"] = az.ess(scaled, method="bulk")["draws"].to_numpy()
        table["tail_ess"] = az.ess(scaled, method="tail", prob=(0.05, 0.95))["draws"].to_numpy()
        table["mcse_in_sds"] = az.mcse(scaled)["draws"].to_numpy()

    posterior, statistics = fit.idata_["posterior"], fit.idata_["sample_stats"]
    chains = pd.DataFrame(
        {
            "divergences": statistics["diverging"].sum("draw").to_series(),
            "acceptance_rate": statistics["acceptance_rate"].mean("draw").to_series(),
            "mean_log_density": statistics["lp"].mean("draw").to_series().map("{:,.1f}".format),
        }
    )
    settings = ", ".join(f"{name}={value!r}" for name, value in fit.get_params().items())
    return [
        *_section(
            "Sampling diagnostics",
            f"ArviZ's diagnostics for the {counted(table, 'estimate')} with the worst R-hat. R-hat "
            "is near 1 if the chains agree, ESS counts the draws as if independent, and MCSE is "
            "the error left in a mean. Chains that have converged overlap like fuzz.",
        ),
        _table(table.rename_axis(["estimate", "channel"])),
        _figure(partial(plots.traces, fit), "The chains of the slowest estimates"),
        _table(chains),
        _tag("p", f"Fitted by bica {posterior.attrs['inference_library_version']}: {settings}."),
    ]


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"


def _section(heading: str, text: str) -> list[str]:
    return [_tag("h2", heading), _tag("p", text)]


def _items(texts: list[str]) -> str:
    return f"<ul>{''.join(_tag('li', text) for text in texts)}</ul>" if texts else ""


def _folded(heading: str, html: str) -> str:
    return f"<details>{_tag('summary', heading)}{html}</details>"


def _table(frame: pd.DataFrame) -> str:
    cells = frame.reset_index()
    for name in _FORMATS.keys() & cells.columns:
        cells[name] = cells[name].map(_FORMATS[name], na_action="ignore")
    html = cells.rename(columns=lambda name: name.replace("_", " ")).to_html(
        index=False, border=0, escape=True, na_rep="", float_format="{:.4g}".format
    )
    return f'<div class="table">{html}</div>'


def _panels(draw: Callable[..., Any], fit: Any, description: str) -> str:
    which = np.sort(np.argsort(~fit.identified_, kind="stable")[:_MOST_SOURCES])
    return _figure(partial(draw, fit, which=which), description)


def _figure(draw: Callable[[], Any], description: str) -> str:
    image = io.BytesIO()
    with plt.ioff(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables spell such names out
        figure = np.ravel(draw())[0].figure
        try:
            figure.savefig(image, format="png", dpi=_DPI)
        finally:
            plt.close(figure)
    source = f"data:image/png;base64,{b64encode(image.getvalue()).decode()}"
    return (
        f'<img alt="{escape(description)}" width="{96 * figure.get_figwidth():.0f}" src="{source}">'
    )
