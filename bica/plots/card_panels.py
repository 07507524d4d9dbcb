"""Maps, spectra and activity: what a reader needs in order to say what a source is."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import AutoMinorLocator
from scipy.ndimage import uniform_filter1d
from scipy.special import ndtri

from bica.arguments import check_choice, check_probability
from bica.plots.panels import DOUBTFUL, IDENTIFIED, Which, chosen, label, panels, source_grid
from bica.plots.profiles import Profiles
from bica.plots.ranking import Card, ranked_cards, ranked_sources, source_card
from bica.plots.scalp import ScalpLayout, draw_map, scalp_layouts
from bica.plots.series import draw_series, set_row_axis

CARD_HEIGHT = 1.55  # inches
_HIGHEST_HERTZ = 100  # beside a scalp map: it takes in the rhythms, the mains and muscle
_DECIBELS = 30, 60  # the least range of a spectrum's axis, so that a flat one looks flat; the most
_CLOSE_SECONDS = 3


class Panel(NamedTuple):
    name: str
    width: float  # inches
    draw: Callable[[Axes, Card], None]


def card_panels(fit: Any, X: Any, prob: float) -> list[Panel]:
    """The panels that this fit's cards have, from left to right."""
    check_probability("prob", prob)
    profiles, layouts = Profiles(fit, X), scalp_layouts(fit)
    found = [Panel(f"{x.kind} map", CARD_HEIGHT, partial(_map, profiles, x, prob)) for x in layouts]
    if profiles.has_spectrum:
        highest = _HIGHEST_HERTZ if layouts else np.inf
        found.append(
            Panel("spectrum", 2.2 if layouts else 3.4, partial(_spectrum, profiles, prob, highest))
        )
    found.append(Panel("whole record", 3.4 if layouts else 5.6, partial(_activity, profiles)))
    if layouts and len(profiles.index) > 4 * _CLOSE_SECONDS * profiles.rate[0]:
        found.append(Panel("close-up", 2.2, partial(_close_up, profiles)))
    return found


def cards(
    fit: Any, X: Any = None, *, which: Which = None, prob: float = 0.9, ax: Any = None
) -> Any:
    """A row for each source or group: its scalp maps, its spectrum and its activity.

    Trusted ones come first, and then those with most variance. Maps need sensor positions.

    Parameters
    ----------
    fit : BICA or a point estimator
    X : table or recording, optional
        By default the data that BICA was fitted to.
    which : list of int, optional
        Draw these sources, in this order, even if they belong to a group.
    prob : float
        The probability in a spectrum's band, and in the interval that decides a map's hatching.
    ax : array of Axes, optional

    Returns
    -------
    array of Axes, of shape (cards, panels)
    """
    numbers, columns = chosen(fit, which), card_panels(fit, X, prob)
    rows = ranked_cards(fit) if which is None else [source_card(fit, source) for source in numbers]
    if ax is None:
        widths = [panel.width for panel in columns]
        size = (sum(widths) + 1.2, (CARD_HEIGHT + 0.25) * len(rows))
        figure = plt.figure(figsize=size, layout="constrained")
        ax = figure.subplots(len(rows), len(columns), width_ratios=widths)
    axes = panels(ax, len(rows) * len(columns), len(columns), (0, 0)).reshape(len(rows), -1)
    for card, row in zip(rows, axes, strict=True):
        for panel, axis in zip(columns, row, strict=True):
            panel.draw(axis, card)
        name = card.name + f" ({len(card.sources)} sources)" * (len(card.sources) > 1)
        heading = "\n".join(filter(None, [name, card.verdict, f"{card.share:.1%} of variance"]))
        style = {"rotation": 0, "ha": "right", "va": "center", "fontsize": "small"}
        row[0].set_ylabel(heading, color=_shade(card), **style)
    return axes


def maps(
    fit: Any,
    *,
    which: Which = None,
    ch_type: str | None = None,
    prob: float = 0.9,
    ax: Any = None,
) -> Any:
    """Each source's scalp map, hatched where BICA cannot tell its weight from zero.

    Parameters
    ----------
    fit : BICA or a point estimator
        Fitted to a recording with sensor positions, or with the names of the 10-05 system.
    which : list of int, optional
        The sources to draw. By default all: trusted ones first, and then by variance.
    ch_type : {"eeg", "csd", "mag", "grad"}, optional
        By default the first of these that the fit has.
    prob : float
        The probability in the interval that must exclude zero.
    ax : array of Axes, optional

    Returns
    -------
    array of Axes, one for each source
    """
    check_probability("prob", prob)
    numbers, layouts = ranked_sources(fit, which), {x.kind: x for x in scalp_layouts(fit)}
    if not layouts:
        raise ValueError(
            "Scalp maps need a fit to an MNE recording whose sensors each have their own position. "
            "Give it them with set_montage before the fit, or draw bica.plots.mixing."
        )
    check_choice("ch_type", ch_type, [None, *layouts])
    layout, profiles = layouts[ch_type or next(iter(layouts))], Profiles(fit)
    axes = source_grid(fit, numbers, ax, height=2.1 if len(numbers) <= 16 else 1.6)
    for axis, source in zip(axes, numbers, strict=True):
        _map(profiles, layout, prob, axis, source_card(fit, source))
    return axes


def spectra(
    fit: Any, X: Any = None, *, which: Which = None, prob: float = 0.9, ax: Any = None
) -> Any:
    """Each source's power spectrum, by Welch's method, with a pointwise band.

    The band allows for the record's finite length and, for BICA, for the posterior of the unmixing.
    Frequencies are in the units of the recording or of a regular index, and otherwise per row.

    Parameters
    ----------
    fit : BICA or a point estimator
    X : table or recording, optional
        By default the data that BICA was fitted to.
    which : list of int, optional
        The sources to draw. By default all: trusted ones first, and then by variance.
    prob : float
        The probability in the band.
    ax : array of Axes, optional

    Returns
    -------
    array of Axes, one for each source
    """
    check_probability("prob", prob)
    numbers, profiles = ranked_sources(fit, which), Profiles(fit, X)
    axes = source_grid(fit, numbers, ax, height=2.1 if len(numbers) <= 16 else 1.6)
    for axis, source in zip(axes, numbers, strict=True):
        _spectrum(profiles, prob, np.inf, axis, source_card(fit, source))
        axis.set_xlabel("")
    label(axes, profiles.rate[1], f"power (dB), with a {prob:.0%} band", own_figure=ax is None)
    return axes


def _shade(card: Card) -> str:
    return IDENTIFIED if card.trusted else DOUBTFUL


def _map(profiles: Profiles, layout: ScalpLayout, prob: float, axis: Axes, card: Card) -> None:
    values, sd = profiles.map(card.sources)
    draw_map(axis, layout, values, ndtri((1 + prob) / 2) * sd)
    if len(set(profiles.fit.info_.get_channel_types())) > 1:
        axis.text(0, 1, layout.kind, transform=axis.transAxes, va="top", size="x-small")


def _spectrum(profiles: Profiles, prob: float, highest: float, axis: Axes, card: Card) -> None:
    frequencies, curves = profiles.spectrum(card.sources, prob)
    shown = frequencies <= highest
    frequencies, (power, lower, upper) = frequencies[shown], curves[:, shown]
    axis.plot(frequencies, power, color=_shade(card), linewidth=1)
    axis.fill_between(frequencies, lower, upper, color=_shade(card), alpha=0.3, linewidth=0)
    top = min(upper.max(), power.max() + 10) + 1
    axis.set_ylim(top - np.clip(top - lower.min() + 1, *_DECIBELS), top)
    axis.set_xlim(0, frequencies[-1])
    axis.yaxis.set_major_formatter("{x:.0f} dB")
    axis.xaxis.set_minor_locator(AutoMinorLocator(2))
    axis.grid(axis="x", which="both", color="#e6e6e6", linewidth=0.5)
    axis.set_axisbelow(True)
    axis.set_xlabel(profiles.rate[1])
    _tidy(axis)


def _activity(profiles: Profiles, axis: Axes, card: Card) -> None:
    x = set_row_axis([axis], profiles.index)
    if profiles.fit.info_ is not None and profiles.index.nlevels == 1:
        axis.set_xlabel("seconds")
    series = profiles.activity(card.sources)
    if len(card.sources) > 1:  # a size that is never negative shows its bursts best when smoothed
        window = pd.Series(series**2).rolling(len(series) // 500 + 1, min_periods=1, center=True)
        series = np.where(np.isnan(series), np.nan, window.mean().clip(0) ** 0.5)
        axis.update_datalim([(0, 0)], updatex=False)
    draw_series(axis, x, series[None], _shade(card))
    axis.margins(x=0)
    _tidy(axis)


def _close_up(profiles: Profiles, axis: Axes, card: Card) -> None:
    """The seconds round a moment that is more active than 95% of the record, and so is typical of
    the source's events, where the greatest might be a stray spike."""
    series, rate = profiles.activity(card.sources), profiles.rate[0]
    length = round(_CLOSE_SECONDS * rate)
    power = uniform_filter1d(np.nan_to_num(series) ** 2, max(1, length // 3))
    centre = np.argsort(power)[int(0.95 * len(power))]
    start = int(np.clip(centre - length // 2, 0, len(series) - length))
    first = start / rate if profiles.index.nlevels == 1 else 0
    x = first + np.arange(length) / rate
    draw_series(axis, x, series[None, start : start + length], _shade(card))
    axis.margins(x=0)
    axis.set_xlabel("seconds, close up")
    axis.locator_params(axis="x", nbins=4)
    _tidy(axis)


def _tidy(axis: Axes) -> None:
    axis.spines[["top", "right"]].set_visible(False)
    axis.tick_params(labelsize="x-small")
    axis.locator_params(axis="y", nbins=4)
    axis.xaxis.label.set_fontsize("x-small")
    axis.xaxis.labelpad = 1
