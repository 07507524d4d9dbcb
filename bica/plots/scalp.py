"""Scalp maps, which MNE draws, with their uncertain parts hatched."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bica.data.positions import LEAST_SENSORS, are_placed, with_template_positions

_TYPES = ("eeg", "csd", "mag", "grad")


class ScalpLayout(NamedTuple):
    """The fit's channels of one type that can be drawn on a head."""

    kind: str
    channels: np.ndarray
    info: Any


def scalp_layouts(fit: Any) -> list[ScalpLayout]:
    """One for each type of sensor that has positions. There are none for a table."""
    if fit.info_ is None:
        return []
    import mne

    info, layouts = with_template_positions(fit.info_), []
    usable = are_placed(info) & np.isfinite(fit.mean_)
    for kind in _TYPES:
        channels = np.flatnonzero(usable & (np.array(info.get_channel_types()) == kind))
        if len(channels) >= LEAST_SENSORS:
            layout = ScalpLayout(kind, channels, mne.pick_info(info, channels, verbose="error"))
            try:
                _topomap(Figure().subplots(), layout, np.ones(len(usable)))
            except ValueError, RuntimeError:  # such as sensors that share a position
                continue
            layouts.append(layout)
    return layouts


def draw_map(axis: Axes, layout: ScalpLayout, values: np.ndarray, margin: np.ndarray) -> None:
    """Fade and hatch wherever `values` is within `margin` of zero."""
    image = _topomap(axis, layout, values)
    if not margin[layout.channels].any():
        return
    doubt = _topomap(Figure().subplots(), layout, margin).get_array() - np.abs(image.get_array())
    if doubt.max() > 0:
        with rc_context({"hatch.linewidth": 0.5}):
            hatching = axis.contourf(
                doubt,
                [0, doubt.max()],
                colors=[(1, 1, 1, 0.45)],
                hatches=["//////"],
                extent=image.get_extent(),
                origin="lower",
                zorder=1,
            )
        hatching.set(hatchcolor="#666666", clip_path=image.get_clip_path())


def _topomap(axis: Axes, layout: ScalpLayout, values: np.ndarray) -> Any:
    import mne

    with mne.use_log_level("error"):
        return mne.viz.plot_topomap(
            values[layout.channels], layout.info, contours=0, axes=axis, show=False
        )[0]
