"""Figures of a fit. Each function takes matplotlib axes as `ax`, or makes them, and returns them.

Those that draw a panel for each source take and return an array of axes, and draw only the
sources numbered in `which` if it is given.
"""

from bica.plots.card_panels import cards, maps, spectra
from bica.plots.diagnostics import checks, dependence, reliability, traces
from bica.plots.estimates import densities, mixing
from bica.plots.series import sources
from bica.studies.summaries import box_plot as comparison

__all__ = [
    "cards",
    "checks",
    "comparison",
    "densities",
    "dependence",
    "maps",
    "mixing",
    "reliability",
    "sources",
    "spectra",
    "traces",
]
