"""Laying out and labelling a panel for each source."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

Which = Sequence[int] | int | None

IDENTIFIED, DOUBTFUL, DATA = "#1f66a8", "#c8570f", "#c4c4c4"
_LONGEST_NAME = 28  # characters; a longer label would squeeze its panel


def chosen(fit: Any, which: Which) -> list[int]:
    """The numbers of the sources to draw."""
    check_is_fitted(fit, "mixing_")
    every = range(fit.mixing_.shape[1])
    numbers = list(every) if which is None else np.atleast_1d(which).tolist()
    if not numbers or any(type(number) is not int or number not in every for number in numbers):
        raise ValueError(f"which must list source numbers from 0 to {every[-1]}, not {which!r}.")
    return numbers


def is_bayesian(fit: Any) -> bool:
    return hasattr(fit, "idata_")


def require_bayesian(fit: Any) -> None:
    check_is_fitted(fit, "mixing_")
    if not is_bayesian(fit):
        raise ValueError(f"This needs a posterior, and {type(fit).__name__} has none. Fit BICA.")


def literal(name: Any) -> str:
    """A user's name, short enough for a label and safe from being typeset as mathematics."""
    text = " ".join(str(name).split())
    if len(text) > _LONGEST_NAME:
        text = f"{text[: _LONGEST_NAME // 2]}…{text[1 - _LONGEST_NAME // 2 :]}"
    return text.replace("$", r"\$")


def colour(fit: Any, source: int) -> str:
    return DOUBTFUL if is_bayesian(fit) and not fit.identified_[source] else IDENTIFIED


def title(fit: Any, source: int) -> str:
    """The source's number, with the verdict if it is not identified."""
    doubt = is_bayesian(fit) and not fit.identified_[source]
    return f"source {source}" + (f"\n{fit.verdicts_['verdict'][source]}" if doubt else "")


def columns_for(count: int) -> int:
    """Up to four panels a row, or eight if there are many, in rows that are evenly filled."""
    rows = -(-count // (4 if count <= 16 else 8))
    return -(-count // rows)


def panels(ax: Any, count: int, columns: int, size: tuple[float, float], **options: Any) -> Any:
    """`count` axes: the user's, or a new grid whose panels each have `size`, in inches."""
    if ax is not None:
        axes = np.ravel(ax)
        if len(axes) != count:
            raise ValueError(f"ax must hold {count} axes, one for each panel, not {len(axes)}.")
        return axes
    rows = -(-count // columns)
    inches = (columns * size[0] + 0.8, rows * size[1] + 0.7)
    figure = plt.figure(figsize=inches, layout="constrained")
    gaps = {"wspace": 0.08}
    axes = figure.subplots(rows, columns, squeeze=False, gridspec_kw=gaps, **options).ravel()
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.tick_params(labelsize="small")
        axis.locator_params(nbins=4)
    for axis in axes[count:]:
        axis.remove()
    return axes[:count]


def source_grid(fit: Any, numbers: list[int], ax: Any, height: float = 2.0) -> Any:
    """A titled panel for each of the sources."""
    columns = columns_for(len(numbers))
    axes = panels(ax, len(numbers), columns, (min(3.2, max(1.5, 9.5 / columns)), height))
    size = "medium" if columns <= 4 else "small"
    for axis, source in zip(axes, numbers, strict=True):
        axis.set_title(title(fit, source), fontsize=size, color=colour(fit, source))
    return axes


def starts_row(axis: Axes, axes: Any) -> bool:
    """Whether no other of the panels lies to its left."""
    return axis.get_position().x0 <= min(other.get_position().x0 for other in axes) + 1e-6


def label(axes: Any, x: str, y: str, *, own_figure: bool) -> None:
    """Name the axes once and add a legend, leaving the rest of a user's figure alone."""
    handles, names = axes[0].get_legend_handles_labels()
    if own_figure:
        figure = axes[0].figure
        figure.supxlabel(x, fontsize="medium")
        figure.supylabel(y, fontsize="medium")
        if names:
            across = len(names) if len(axes) > 1 else 1
            options = {"ncols": across, "frameon": False, "fontsize": "small"}
            figure.legend(handles, names, loc="outside upper center", **options)
        return
    for axis in axes:
        axis.set(xlabel=x, ylabel=y if starts_row(axis, axes) else "")
    if names:
        axes[0].legend(frameon=False, fontsize="x-small")
