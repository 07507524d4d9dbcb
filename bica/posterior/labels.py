"""Gives every draw's sources the same order and signs, and compares draws with each other."""

import numpy as np
import xarray as xr

from bica.identify import matching_order
from bica.model.spec import BY_SOURCE, MIXTURE

_MOST_TURNS = 2000  # draws, among which a typical one is sought
_MOST_ROTATIONS = 100  # tried for a draw, which stays as it is if all leave the bounds


def gains(A: np.ndarray, reference: np.ndarray, noise_sd: np.ndarray) -> np.ndarray:
    """Each row of A (..., source, channel) as a combination of the reference's rows."""
    return (A / noise_sd) @ np.linalg.pinv(reference / noise_sd)


def without_bias(posterior: xr.Dataset) -> xr.Dataset:
    """The draws with the A at which the likelihood was read, which predicts the data best."""
    if "A_bias" not in posterior:
        return posterior
    return posterior.assign(A=posterior["A"] - posterior["A_bias"]).drop_vars("A_bias")


def align(draws: dict[str, np.ndarray], reference: np.ndarray, noise_sd: np.ndarray) -> None:
    """Relabel, in place, each draw (chain, draw, source, ...) to match the reference's A.

    This is by assignment. Sorting on skewness would swap sources whose skewnesses are close.
    """
    gain = gains(draws["A"], reference, noise_sd)
    in_place = np.einsum("...jj->...j", gain) >= np.abs(gain).max(axis=-1)
    for at in zip(*np.nonzero(~in_place.all(axis=-1)), strict=True):
        order, signs = matching_order(gain[at])
        flipped = signs < 0
        for name in draws.keys() & BY_SOURCE:
            # A view with the source axis first; it follows the block axis where there is one.
            view = draws[name][at]
            view = view.swapaxes(0, 1) if name.startswith("block_") and view.ndim > 1 else view
            values, kind = view[order], name.removeprefix("block_")
            if kind in (*MIXTURE, "tilt"):
                values[flipped] = values[flipped, ..., ::-1]
            if kind in ("A", "A_raw", "knots"):
                values[flipped] *= -1
            view[:] = values


def rotate_gaussian(
    A: np.ndarray, sources: list[int], noise_sd: np.ndarray, bounds: np.ndarray | None
) -> None:
    """Turn each draw of a near-Gaussian subspace by a random rotation, in place.

    Flexible densities find some chance shape even in Gaussian noise, and all chains settle on it.
    If the sources are Gaussian, though, every rotation that keeps within any bounds is as good as
    that one. Only A is relabelled: each near-Gaussian density stays with its source.
    """
    rng, reference = np.random.default_rng(0), A.mean(axis=(0, 1))
    lower, upper = (-np.inf, np.inf) if bounds is None else bounds
    waiting = np.ones(A.shape[:2], bool)

    def allowed(draws: np.ndarray) -> np.ndarray:
        return ((lower <= draws) & (draws <= upper)).all(axis=(-1, -2))

    for _ in range(_MOST_ROTATIONS):
        turned = A[waiting]
        noise = rng.standard_normal((len(turned), len(sources), len(sources)))
        turned[:, sources] = np.matmul(*np.linalg.svd(noise)[::2]) @ turned[:, sources]
        within = allowed(turned)
        chains, draws = (at[within] for at in np.nonzero(waiting))
        A[chains, draws], waiting[chains, draws] = turned[within], False
        if not waiting.any():
            break
    align({"A": (relabelled := A.copy())}, reference, noise_sd)
    within = allowed(relabelled)
    A[within] = relabelled[within]


def channel_units(posterior: xr.Dataset) -> np.ndarray:
    """The units in which rows of A are compared: each channel's root mean square sigma over the
    draws, or without noise the sd that the sources give it."""
    squares = (
        posterior["sigma"] ** 2 if "sigma" in posterior else (posterior["A"] ** 2).sum("source")
    )
    variance = squares.mean(("chain", "draw")).to_numpy()
    return np.broadcast_to(variance**0.5, posterior.sizes["channel"])


def unshrinking(A: np.ndarray, noise: np.ndarray, which: np.ndarray) -> np.ndarray:
    """The matrix that restores the variance which averaging draws of A takes from sources that
    turn into each other. It mixes only the sources marked in `which`."""
    gain = gains(A, A.mean(axis=(0, 1)), noise)[..., which, :][..., which]
    flat = gain.reshape(-1, max(which.sum(), 1))
    result = np.eye(len(which))
    if which.any():
        values, vectors = np.linalg.eigh(flat.T @ flat / (A.shape[0] * A.shape[1]))
        result[np.ix_(which, which)] = vectors * np.sqrt(values) @ vectors.T
    return result


def typical_turn(
    A: np.ndarray, point: np.ndarray, noise: np.ndarray, sources: list[int]
) -> np.ndarray:
    """The rotation of near-Gaussian sources that puts their rows of `point` deepest inside their
    intervals. Every rotation fits as well, but none at all would leave them at the very edge."""
    result = np.eye(len(point))
    if not sources:
        return result
    draws = A.reshape(-1, *point.shape)[:: -(-A.shape[0] * A.shape[1] // _MOST_TURNS), sources]
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    turns = np.matmul(*np.linalg.svd(gains(draws, point[sources], noise))[::2])
    depths = np.abs(turns @ point[sources] - (lower + upper) / 2) / (upper - lower).clip(1e-300)
    result[np.ix_(sources, sources)] = turns[depths.max(axis=(1, 2)).argmin()]
    return result
