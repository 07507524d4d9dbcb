"""Principal components: how many hold a share of the variance, and reducing a wide table."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from bica.data.recordings import type_scales
from bica.data.screened import Screened
from bica.gaps.within_rows import gaussian_completion


def source_count(data: Screened, n_components: float | str | None) -> int | str | None:
    """`n_components`, with a share of the variance turned into the fewest principal components
    that hold more than it. Channels are scaled by their type's sd, as in MNE, or by their own."""
    if not isinstance(n_components, float | np.floating):
        return n_components
    _, centre, covariance = gaussian_completion(data.values)
    own = np.sqrt(np.diag(covariance))
    variances, axes = np.linalg.eigh(covariance / np.outer(own, own))
    root = (axes * np.sqrt(variances.clip(0))).T * own @ data.expansion
    scale = np.linalg.norm(root, axis=0)
    if data.info is not None:
        scale = type_scales(data.info, centre @ data.expansion + data.offset, scale**2)
    held = np.cumsum(np.linalg.svdvals(root / np.where(scale > 0, scale, 1)) ** 2)
    return min(int((held <= n_components * held[-1]).sum()) + 1, len(held))


class Reduction(NamedTuple):
    """A table's leading principal components, expressed as a few of its channels without their
    noise: those are `(X - offset) @ weights`, and X is about `them @ expansion + offset`."""

    channels: np.ndarray
    weights: np.ndarray  # (channel, chosen channel)
    expansion: np.ndarray  # (chosen channel, channel)
    offset: np.ndarray
    share: float  # of the standardised channels' variance


def leading_components(values: np.ndarray, count: int) -> Reduction:
    """Reduce complete rows to `count` components, or to their rank if that is less."""
    centre, scale = values.mean(axis=0), values.std(axis=0)
    _, lengths, axes = np.linalg.svd((values - centre) / scale, full_matrices=False)
    axes = axes[:count][lengths[:count] > 1e-7 * lengths[0]]
    # Pivoting finds channels that tell the components well apart.
    chosen = np.sort(qr(axes, mode="r", pivoting=True)[1][: len(axes)])
    weights = axes.T @ axes[:, chosen] * scale[chosen] / scale[:, None]
    expansion = np.linalg.solve(axes[:, chosen], axes) * scale / scale[chosen, None]
    share = (lengths[: len(axes)] ** 2).sum() / (lengths**2).sum()
    return Reduction(chosen, weights, expansion, centre - centre[chosen] @ expansion, share)
