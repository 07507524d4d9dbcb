"""Which sources the data identify."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from bica.model.spec import Findings
from bica.posterior.labels import channel_units, gains, unshrinking

# In degrees. Two estimates of a source that are 18 degrees apart correlate at 0.95.
_WIDEST_ANGLE = 25.0
_WIDEST_CHAIN_ANGLE = 13.0  # two chains on opposite sides are then about that far apart
_LEAST_REPEATABILITY = 0.95  # a correlation
_MOST_DRAWS = 100  # of each chain


class Doubts(NamedTuple):
    """For each source. docs/results.md explains them."""

    verdict: np.ndarray
    confounded_with: list[list[int]]
    angle: np.ndarray


def source_doubts(posterior: xr.Dataset, findings: Findings, unsettled: Sequence[int]) -> Doubts:
    """`unsettled` lists the sources whose chains were given up on."""
    A = posterior["A"].to_numpy()[:, :: -(-posterior.sizes["draw"] // _MOST_DRAWS)]
    noise, m = channel_units(posterior), A.shape[2]
    gain = gains(A, unshrinking(A, noise, np.ones(m, bool)) @ A.mean(axis=(0, 1)), noise)
    angle = np.quantile(_angles(gain), 0.9, axis=(0, 1))
    chain_angle = _angles(gain.mean(axis=1)).max(axis=0)
    leak = (gain**2).mean(axis=(0, 1))
    leak = np.maximum(leak, leak.T) * (1 - np.eye(m))

    gaussian = np.isin(range(m), findings.near_gaussian)
    cause = np.select(
        [
            gaussian,
            chain_angle > _WIDEST_CHAIN_ANGLE,
            angle > _WIDEST_ANGLE,
            np.array(findings.repeatability) < _LEAST_REPEATABILITY,
            np.isin(range(m), unsettled),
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
