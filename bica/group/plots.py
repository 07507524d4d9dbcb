"""Figures of a GroupBICA. `bica.plots.mixing` also takes one, and draws the population's maps."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from bica.arguments import check_probability
from bica.plots.panels import Which, chosen, colour, literal, panels, source_grid, title
from bica.plots.scalp import ScalpLayout, draw_map, scalp_layouts

_MOST_NAMES = 60  # of recordings, that fit beside the panel


def _sources(group: Any, which: Which = None) -> list[int]:
    check_is_fitted(group, "mixing_")
    if not group.n_components_:
        raise ValueError("The recordings share no source, so there is nothing to draw.")
    return chosen(group, which)


def presence(group: Any, *, ax: Any = None) -> Axes:
    """The chance that each population source is in each recording. A failed one is grey."""
    numbers, names = _sources(group), group.recordings_.index
    named = np.arange(0, len(names), -(-len(names) // _MOST_NAMES))
    [axis] = panels(ax, 1, 1, (2.4 + 0.32 * len(numbers), 0.5 + 0.2 * max(len(named), 6)))
    axis.set_facecolor("lightgrey")
    image = axis.imshow(group.presence_, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axis.set_yticks(named, [literal(name) for name in names[named]], fontsize="small")
    axis.set(xticks=numbers, xlabel="population source")
    axis.figure.colorbar(image, ax=axis, label="chance of being present")
    return axis


def spreads(group: Any, *, prob: float = 0.9, ax: Any = None) -> Axes:
    """How far the recordings' maps lie from the population's, with credible intervals."""
    check_probability("prob", prob)
    numbers, levels = _sources(group), [(1 - prob) / 2, 0.5, (1 + prob) / 2]
    lower, median, upper = np.quantile(group.posterior_["spread"], levels, axis=(0, 1))
    [axis] = panels(ax, 1, 1, (5, 0.3 + 0.25 * max(len(numbers), 3)))
    shades = [colour(group, source) for source in numbers]
    axis.hlines(numbers, lower, upper, shades, linewidth=3, alpha=0.45)
    axis.scatter(median, numbers, 14, shades)
    axis.set_yticks(numbers, [title(group, source).replace("\n", ", ") for source in numbers])
    axis.set(xlim=(0, None), ylim=(len(numbers) - 0.5, -0.5))
    axis.set_xlabel(f"spread, as a share of the map, with {prob:.0%} intervals")
    return axis


def head(group: Any) -> tuple[ScalpLayout, list[str]] | None:
    """The sensors of the recording with the most channels, if they are placed, and its names."""
    fitted = group.recordings_.reset_index().query("failure.isna()")
    fit = group.fits_[fitted["channels"].idxmax()] if len(fitted) else None
    layouts = scalp_layouts(fit) if fit else []
    return (layouts[0], fit.channel_names_) if fit and layouts else None


def scalp_maps(group: Any, *, which: Which = None, prob: float = 0.9, ax: Any = None) -> Any:
    """The population's scalp maps, hatched where a weight cannot be told from zero."""
    check_probability("prob", prob)
    numbers = _sources(group, which)
    if (found := head(group)) is None:
        raise ValueError("The recordings have no sensor positions. Use bica.plots.mixing.")
    lower, upper = np.quantile(group.posterior_["map"], [(1 - prob) / 2, (1 + prob) / 2], (0, 1))
    axes, pooled = source_grid(group, numbers, ax, height=2.0), group.recordings_["shared"].count()
    for axis, source in zip(axes, numbers, strict=True):
        ends = [lower[source] + upper[source], upper[source] - lower[source]]
        on_head = pd.DataFrame(ends, columns=group.channel_names_).reindex(columns=found[1])
        draw_map(axis, found[0], *on_head.fillna(0).to_numpy() / 2)
        axis.set_xlabel(f"in {group.verdicts_['recordings'][source]} of {pooled}", size="small")
    return axes
