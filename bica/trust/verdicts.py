"""Which sources the data identify."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bica.posterior.labels import gains

# In degrees. Two estimates of a source that are 18 degrees apart correlate at 0.95.
_WIDEST_ANGLE = 25.0
_WIDEST_CHAIN_ANGLE = 13.0
_LEAST_REPEATABILITY = 0.95
_MOST_DRAWS = 100  # of each chain


class Doubts(NamedTuple):
    """For each source. docs/results.md explains them."""

    verdict: np.ndarray
    confounded_with: list[list[int]]
    angle: np.ndarray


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


def source_doubts(posterior: xr.Dataset, findings: Mapping[str, Any]) -> Doubts:
    A = posterior["A"].to_numpy()[:, :: -(-posterior.sizes["draw"] // _MOST_DRAWS)]
    noise, m = channel_units(posterior), A.shape[2]
    gain = gains(A, unshrinking(A, noise, np.ones(m, bool)) @ A.mean(axis=(0, 1)), noise)
    angle = np.quantile(_angles(gain), 0.9, axis=(0, 1))
    chain_angle = _angles(gain.mean(axis=1)).max(axis=0)
    leak = (gain**2).mean(axis=(0, 1))
    leak = np.maximum(leak, leak.T) * (1 - np.eye(m))

    gaussian = np.isin(range(m), findings["near_gaussian"])
    cause = np.select(
        [
            gaussian,
            chain_angle > _WIDEST_CHAIN_ANGLE,
            angle > _WIDEST_ANGLE,
            np.array(findings["repeatability"]) < _LEAST_REPEATABILITY,
            np.isin(range(m), findings["unsettled"]),
        ],
        [
            "near-Gaussian",
            "chains disagree",
            "poorly determined",
            "restarts disagree",
            "slow to converge",
        ],
        "identified",
    )
    partners = leak >= 0.3 * leak.max(axis=1, keepdims=True).clip(1e-300)
    partners[gaussian] = (gaussian & ~np.eye(m, dtype=bool))[gaussian]
    partners[cause == "identified"] = False
    return Doubts(cause, [np.flatnonzero(row).tolist() for row in partners], angle)


def _angles(gain: np.ndarray) -> np.ndarray:
    """How far each source has turned towards the others, or they towards it, in degrees."""
    own = np.abs(np.einsum("...jj->...j", gain))
    lengths = np.maximum(np.linalg.norm(gain, axis=-1), np.linalg.norm(gain, axis=-2))
    return np.degrees(np.arccos(np.minimum(own / lengths, 1)))
