"""Widens the draws by the serial dependence that thinning left: a sandwich correction."""

import numpy as np

from bica.model.serial import Inflation

# In the white basis an entry with this sd is anywhere already, and more would only stretch A.
_WIDEST_SD = 0.35


def widen(draws: dict[str, np.ndarray], basis: np.ndarray, inflation: Inflation) -> None:
    """Spread A, the mean and the log of sigma about their means, in place.

    `basis` (coordinate, channel) is the one in which `inflation` was measured.
    """
    inverse = np.linalg.inv(basis)
    for name, factors in [("A", inflation.mixing), ("mean", inflation.mean)]:
        deviations = (draws[name] - draws[name].mean(axis=(0, 1))) @ inverse
        room = _WIDEST_SD / deviations.std(axis=(0, 1)).clip(1e-12)
        draws[name] += deviations * (np.minimum(np.sqrt(factors), room).clip(1) - 1) @ basis
    for name in draws.keys() & {"sigma", "group_sigma"}:
        middle = np.median(draws[name], axis=(0, 1))
        draws[name][:] = middle * (draws[name] / middle) ** inflation.typical**0.5
