"""The sources, row by row."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import AutoLocator, FuncFormatter, MaxNLocator

from bica.plots.panels import Which, chosen, colour, is_bayesian, literal, panels, title

_MOST_POINTS = 3000  # a few for each pixel of the figure's width


def sources(
    fit: Any,
    X: Any = None,
    *,
    which: Which = None,
    rows: slice = slice(None),
    prob: float | None = 0.9,
    blocks: Any = None,
    ax: Any = None,
) -> Any:
    """Each source against the data's index, with BICA's pointwise credible band.

    A long record is drawn as the range in each short stretch, so that no peak is lost.

    Parameters
    ----------
    fit : BICA or a point estimator
    X : table or recording, optional
        By default the data that BICA was fitted to, with gaps at the rows set aside.
    which : list of int, optional
        The sources to draw.
    rows : slice
        Positions of the rows to draw.
    prob : float or None
        The probability in the band. None leaves it out, which is quicker.
    blocks : array, optional
        A label for each row of X, if BICA was fitted with such labels.
    ax : array of Axes, optional

    Returns
    -------
    array of Axes, one for each source
    """
    numbers = chosen(fit, which)
    values, index = channel_values(fit, X, rows)
    labels = {} if blocks is None else {"blocks": np.asarray(blocks)[rows]}
    tables = [fit.transform(values, **labels)]
    if prob is not None and is_bayesian(fit):
        tables += fit.source_interval(values, prob, **labels)
    empty = np.isnan(values[:, fit.kept_channels_]).all(axis=1, keepdims=True)
    curves = np.where(empty, np.nan, np.array(tables))

    many = len(numbers) > 12
    height = 0.42 if many else 0.85 if len(numbers) > 3 else 1.4
    axes = panels(ax, len(numbers), 1, (9.5, height), sharex=True)
    x = set_row_axis(axes, index)
    for axis, source in zip(axes, numbers, strict=True):
        draw_series(axis, x, curves[:, :, source], colour(fit, source))
        style = {"rotation": 0, "ha": "right", "va": "center", "fontsize": "small"}
        axis.set_ylabel(title(fit, source), color=colour(fit, source), **style)
        axis.margins(x=0)
        if many:
            axis.set_yticks([])
        if axis is not axes[-1] and ax is None:
            axis.xaxis.set_visible(False)
            axis.spines["bottom"].set_visible(False)
    if len(curves) > 1:
        heading = f"Posterior mean, with a {prob:.0%} band"
        axes[0].set_title(heading, loc="right", fontsize="small")
    return axes


def channel_values(fit: Any, X: Any, rows: slice) -> tuple[np.ndarray, pd.Index]:
    """Those rows of X, or of the fit's own data, in the fit's order of channels."""
    if X is not None:
        table = fit._new_table(X)
        values, index = table.values[rows], table.index[rows]
    elif hasattr(fit, "data_"):
        data = fit.data_
        places = pd.Index(data.rows).get_indexer(np.arange(len(data.index))[rows])
        values, index = np.full((len(places), len(data.channel_names)), np.nan), data.index[rows]
        for channel in range(values.shape[1]):
            values[places >= 0, channel] = data.channel(channel)[places[places >= 0]]
    else:
        raise ValueError(f"{type(fit).__name__} does not keep its data. Give it as X.")
    if not len(values):
        raise ValueError(f"rows={rows} selects no rows. It takes positions, not labels.")
    return values, index


def set_row_axis(axes: Any, index: pd.Index) -> np.ndarray:
    """Label the shared axis, and return each row's place on it."""
    names = [literal(name) for name in index.names if name is not None]
    axes[-1].set_xlabel(", ".join(names) or "row")
    if index.dtype.kind in "iufM" and index.is_monotonic_increasing and index.is_unique:
        if not isinstance(index, pd.DatetimeIndex):
            axes[-1].xaxis.set_major_locator(AutoLocator())
            return index.to_numpy()
        axes[-1].xaxis.set_major_locator(locator := AutoDateLocator())
        axes[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator))
        return index.tz_localize(None).to_numpy()

    def name(place: float, _: Any) -> str:
        if not 0 <= place <= len(index) - 1:
            return ""
        parts = index[int(place)] if isinstance(index, pd.MultiIndex) else [index[int(place)]]
        return "\n".join(
            f"{part:g}" if isinstance(part, float) else literal(part) for part in parts
        )

    for axis in axes:
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axis.xaxis.set_major_formatter(FuncFormatter(name))
    return np.arange(len(index))


def draw_series(axis: Axes, x: np.ndarray, curves: np.ndarray, shade: str) -> None:
    """`curves` holds the estimate, and perhaps the two ends of its band."""
    step = 1 if len(x) <= _MOST_POINTS else -(-2 * len(x) // _MOST_POINTS)
    starts = np.arange(0, len(x), step)
    low, high = (extreme.reduceat(curves, starts, axis=1) for extreme in (np.fmin, np.fmax))
    if len(curves) > 1:
        axis.fill_between(x[starts], low[1], high[2], color=shade, alpha=0.25, linewidth=0)
    if step == 1:
        axis.plot(x, curves[0], color=shade, linewidth=0.6 if len(x) > 300 else 1)
    else:
        zigzag = np.column_stack([low[0], high[0]]).ravel()
        axis.plot(x[starts].repeat(2), zigzag, color=shade, linewidth=0.5)
