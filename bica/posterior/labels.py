"""Gives every draw's sources the same order and signs."""

import numpy as np

from bica.identify import matching_order

_BY_SOURCE = {
    "A",
    "A_raw",
    "theta",
    "knots",
    "bandwidth",
    "smoothing",
    "filter",
    "innovation_scale",
} | {f"block_{name}" for name in ("theta", "knots", "bandwidth", "tilt", "log_scale", "variance")}


def gains(A: np.ndarray, reference: np.ndarray, noise_sd: np.ndarray) -> np.ndarray:
    """Each row of A (..., source, channel) as a combination of the reference's rows."""
    return (A / noise_sd) @ np.linalg.pinv(reference / noise_sd)


def align(draws: dict[str, np.ndarray], reference: np.ndarray, noise_sd: np.ndarray) -> None:
    """Relabel, in place, each draw (chain, draw, source, ...) to match the reference's A.

    This is by assignment. Sorting on skewness would swap sources whose skewnesses are close.
    """
    gain = gains(draws["A"], reference, noise_sd)
    in_place = np.einsum("...jj->...j", gain) >= np.abs(gain).max(axis=-1)
    for at in zip(*np.nonzero(~in_place.all(axis=-1)), strict=True):
        order, signs = matching_order(gain[at])
        flipped = signs < 0
        for name in draws.keys() & _BY_SOURCE:
            # A view with the source axis first; it follows the block axis where there is one.
            view = draws[name][at]
            view = view.swapaxes(0, 1) if name.startswith("block_") and view.ndim > 1 else view
            values, kind = view[order], name.removeprefix("block_")
            if kind in ("theta", "knots", "bandwidth", "tilt"):
                values[flipped] = values[flipped, ..., ::-1]
            if kind in ("A", "A_raw", "knots"):
                values[flipped] *= -1
            view[:] = values
