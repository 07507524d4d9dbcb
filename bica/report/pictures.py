"""Figures as the attributes of img elements."""

import io
import warnings
from base64 import b64encode
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from bica.plots.card_panels import CARD_HEIGHT, Panel
from bica.plots.ranking import Card

_DPI, _CARD_DPI = 130, 170  # cards are small, and are read on dense screens


def plot_picture(plot: Callable[..., Any], fit: Any, **options: Any) -> dict[str, Any]:
    """One of the figures of `bica.plots`."""
    with plt.ioff():
        figure = np.ravel(plot(fit, **options))[0].figure
    try:
        return _picture(figure, _DPI)
    finally:
        plt.close(figure)


def panel_picture(panel: Panel, card: Card) -> dict[str, Any]:
    """One panel of a card. Each is its own picture, so that they can wrap on a narrow screen."""
    figure = Figure((panel.width, CARD_HEIGHT), layout="constrained")
    panel.draw(figure.subplots(), card)
    return _picture(figure, _CARD_DPI) | {"name": panel.name}


def _picture(figure: Figure, dpi: int) -> dict[str, Any]:
    drawn, packed = io.BytesIO(), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the tables spell such names out
        figure.savefig(drawn, format="png", dpi=dpi)
    # A palette of 256 colours makes the page a third of the size.
    image = Image.open(drawn).convert("RGB").quantize(dither=Image.Dither.NONE)
    palette = np.reshape(image.getpalette() or [], (-1, 3))
    palette[image.getpixel((0, 0))] = 255  # the background, which was averaged with pale colours
    image.putpalette(palette.ravel().tolist())
    image.save(packed, "png")
    source = f"data:image/png;base64,{b64encode(packed.getvalue()).decode()}"
    return {"source": source, "width": round(96 * figure.get_figwidth())}
