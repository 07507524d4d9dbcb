"""Widens the draws where the model alone would be too sure."""

import numpy as np

from bica.model.spec import Inflation
from bica.posterior.labels import align

# In the white basis an entry with this sd is anywhere already, and more would only stretch A.
_WIDEST_SD = 0.35


def widen(draws: dict[str, np.ndarray], basis: np.ndarray, inflation: Inflation) -> None:
    """Spread A, the mean and log sigma, in place, by the dependence that the model leaves.

    `basis` (coordinate, channel) is the one in which `inflation` was measured.
    """
    inverse = np.linalg.inv(basis)
    by_name = {"A": inflation.mixing, "mean": inflation.mean}
    for name in draws.keys() & by_name:
        deviations = (draws[name] - draws[name].mean(axis=(0, 1))) @ inverse
        room = _WIDEST_SD / deviations.std(axis=(0, 1)).clip(1e-12)
        draws[name] += deviations * (np.minimum(np.sqrt(by_name[name]), room).clip(1) - 1) @ basis
    for name in draws.keys() & {"sigma", "group_sigma"}:
        middle = np.median(draws[name], axis=(0, 1))
        draws[name][:] = middle * (draws[name] / middle) ** inflation.typical**0.5


def rotate_gaussian(draws: dict[str, np.ndarray], sources: list[int], noise_sd: np.ndarray) -> None:
    """Turn each draw of a near-Gaussian subspace by a random rotation, in place.

    Flexible densities find some chance shape even in Gaussian noise, and all chains settle on it.
    If the sources are Gaussian, though, every rotation is as good as that one.
    """
    A = draws["A"]
    reference = A.mean(axis=(0, 1))
    noise = np.random.default_rng(0).standard_normal((*A.shape[:2], len(sources), len(sources)))
    A[:, :, sources] = np.linalg.qr(noise).Q @ A[:, :, sources]
    # Only A is relabelled: each near-Gaussian density stays with its source.
    align({"A": A}, reference, noise_sd)
