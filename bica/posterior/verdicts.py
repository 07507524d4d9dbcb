"""Which sources the data identify."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bica.posterior.align import gains
from bica.posterior.convergence import Convergence

# In degrees. Two estimates of a source that are 18 degrees apart correlate at 0.95.
_WIDEST_ANGLE = 25.0
_WIDEST_CHAIN_ANGLE = 13.0
_LEAST_REPEATABILITY = 0.95
_MOST_DRAWS = 100  # of each chain


def noise_sd(posterior: xr.Dataset) -> np.ndarray:
    """Each channel's root mean square sigma over the draws."""
    variance = (posterior["sigma"] ** 2).mean(("chain", "draw")).to_numpy()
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


def source_verdicts(
    posterior: xr.Dataset, convergence: Convergence, findings: Mapping[str, Any]
) -> pd.DataFrame:
    """One row for each source; docs/results.md explains the columns."""
    A = posterior["A"].to_numpy()[:, :: -(-posterior.sizes["draw"] // _MOST_DRAWS)]
    noise, m = noise_sd(posterior), A.shape[2]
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
        ],
        ["near-Gaussian", "chains disagree", "poorly determined", "restarts disagree"],
        "identified",
    )
    partners = leak >= 0.3 * leak.max(axis=1, keepdims=True).clip(1e-300)
    partners[gaussian] = (gaussian & ~np.eye(m, dtype=bool))[gaussian]
    partners[cause == "identified"] = False

    power = (A**2).mean(axis=(0, 1))
    return pd.DataFrame(
        {
            "verdict": cause,
            "confounded_with": [np.flatnonzero(row).tolist() for row in partners],
            "angle": angle,
            "variance_share": (power / (power.sum(axis=0) + noise**2)).mean(axis=1),
            "r_hat": convergence.rhat["A"].max("channel").to_numpy(),
            "ess": convergence.ess["A"].min("channel").to_numpy(),
            "converged": convergence.source_converged(),
        },
        index=pd.RangeIndex(m, name="source"),
    )


def _angles(gain: np.ndarray) -> np.ndarray:
    """How far each source has turned towards the others, or they towards it, in degrees."""
    own = np.abs(np.einsum("...jj->...j", gain))
    lengths = np.maximum(np.linalg.norm(gain, axis=-1), np.linalg.norm(gain, axis=-2))
    return np.degrees(np.arccos(np.minimum(own / lengths, 1)))
