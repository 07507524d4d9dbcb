"""From data to a MICA solution: whiten, search for a start, climb, and fix the labels."""

import numpy as np

from bica.identify import identifying_order
from bica.mica.search import find_start
from bica.mica.solver import maximise_likelihood


def whiten(values: np.ndarray, n_components: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The leading principal components of the standardised channels, at unit variance.

    Returns them as (components, rows), with the matrices that make them from the centred
    channels, (components, channels), and that map them back, (channels, components).
    """
    centred = values - values.mean(axis=0)
    sd = centred.std(axis=0)
    centred /= sd
    # QR, not the covariance, whose condition number would be the square of the data's.
    _, lengths, axes = np.linalg.svd(np.linalg.qr(centred, mode="r"), full_matrices=False)
    lengths, axes = lengths[:n_components] / np.sqrt(len(values)), axes[:n_components]
    # Signs that rounding cannot flip, so that a seed means the same start in any units.
    axes *= np.where(axes @ np.sqrt(np.arange(2, len(sd) + 2)) < 0, -1, 1)[:, None]
    whitener = axes / lengths[:, None]
    return whitener @ centred.T, whitener / sd, sd[:, None] * axes.T * lengths


def fit_mica(
    values: np.ndarray, n_components: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """MICA's mixing (channels, sources) and unmixing (sources, channels) matrices.

    `values` is (rows, channels), finite and of rank at least `n_components`. The sources have
    unit variance and are in the identifying form.
    """
    white, whitener, dewhitener = whiten(values, n_components)
    unmixing, _, _ = maximise_likelihood(white, find_start(white, rng, 3), 500)
    mixing = dewhitener @ np.linalg.inv(unmixing)
    order, factors = identifying_order(mixing, (unmixing @ white).T)
    return mixing[:, order] / factors, factors[:, None] * unmixing[order] @ whitener
