"""Zeros and signs on the entries of A, from a user's table to bounds.

Bounds are (2, source, channel): the least and the greatest value of each entry.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import structural_rank

from bica.data.screened import Screened
from bica.data.wording import listed

_FREE = (-np.inf, np.inf)
_BOUNDS = {"+": (0, np.inf), "-": (-np.inf, 0), "0": (0, 0), "0.0": (0, 0)}
_BOUNDS |= dict.fromkeys(["None", "nan", "<NA>", ""], _FREE)
_NEGLIGIBLE = 1e-6  # a weight in a channel that follows from others, beside its largest


def restriction_table(restrictions: Any, channels: list[str]) -> np.ndarray:
    """The entries as text: one for all, or (channel, source) in the order of `channels`."""
    if isinstance(restrictions, pd.DataFrame) and not isinstance(restrictions.index, pd.RangeIndex):
        restrictions = restrictions.rename(index=str)
        if absent := [name for name in channels if name not in restrictions.index]:
            raise ValueError(
                f"The restrictions have no row for {listed(absent)}. Like mixing_, they need a row "
                "for each channel and a column for each source."
            )
        restrictions = restrictions.loc[channels]
    table = np.strings.strip(np.array(restrictions, dtype=object).astype(str))
    if unknown := sorted(set(np.ravel(table).tolist()) - _BOUNDS.keys()):
        raise ValueError(f"A restriction is '+', '-', 0 or None, not {listed(unknown)}.")
    if np.ndim(table) and (table.ndim != 2 or len(table) != len(channels)):
        raise ValueError(
            f"The restrictions have shape {table.shape}. Like mixing_, they need a row for each of "
            f"the {len(channels)} channels and a column for each source."
        )
    return np.asarray(table)


def restricted_count(table: np.ndarray, n_components: Any, rank: int) -> Any:
    """The number of sources, which a table of restrictions gives."""
    if not table.ndim:
        return n_components
    if n_components not in (None, "auto", count := table.shape[1]) or not 0 < count <= rank:
        raise ValueError(
            f"The restrictions are for {count} sources, but n_components is {n_components} and "
            f"the data have rank {rank}."
        )
    return count


def restriction_bounds(table: np.ndarray, sources: int, data: Screened) -> np.ndarray:
    """For the fitted channels. It is an error if no mixing of that many sources meets them."""
    entries = np.broadcast_to(table, (len(data.channel_names), sources))
    bounds = np.array([[_BOUNDS[entry] for entry in row] for row in entries], float).T
    kept = bounds[:, :, data.channels]
    if data.reduction is not None:
        raise ValueError(
            "Restrictions need more rows than channels, since a wider table is fitted in its "
            "principal components. Pick fewer channels, or average neighbouring ones."
        )
    allowed = kept[0] < kept[1]
    if (empty := np.flatnonzero(~allowed.any(axis=1))).size:
        raise ValueError(
            f"The restrictions cannot be met: source {listed(empty, '{}')} is zero in every "
            "fitted channel."
        )
    if (rank := structural_rank(csr_array(allowed))) < sources:
        raise ValueError(
            f"The restrictions cannot be met: their zeros leave room for {rank} separate sources, "
            f"not {sources}. Any k of the sources must reach at least k channels between them."
        )
    weights = data.expansion / np.abs(data.expansion).max(axis=0).clip(1e-300)
    rising, falling = weights > _NEGLIGIBLE, weights < -_NEGLIGIBLE
    below, above = kept != 0
    possible = np.array([below @ rising | above @ falling, above @ rising | below @ falling])
    if (unmet := (possible & (bounds == 0)).any(axis=(0, 1))).any():
        raise ValueError(
            f"The restrictions on {listed(np.array(data.channel_names)[unmet])} cannot be imposed, "
            "because those channels are sums of the others and are not fitted. Make their "
            "restrictions None, or put those channels first."
        )
    return kept


def just_inside(A: np.ndarray, bounds: np.ndarray | None) -> np.ndarray:
    """A, with any entry that is not strictly within its bounds moved there."""
    if bounds is None:
        return A
    margin = np.minimum(1e-4 * np.abs(A).max(axis=0), np.diff(bounds, axis=0)[0] / 4)
    return A.clip(bounds[0] + margin, bounds[1] - margin)
