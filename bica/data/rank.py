"""Finding the channels that are linear combinations of others, to rounding error."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

CHUNK_CELLS = 2**19  # 4 MB, so that checking a table makes no copy of it
# As fractions of a channel's standard deviation. The first covers float32 and six printed
# digits. The second stops coarse data, such as small counts, from passing for rounding error.
LEAST_ROUNDING = 1e-5
MOST_ROUNDING = 1e-2
MOST_SHARED_ROUNDING = 5e-4


@dataclass(frozen=True)
class Dependence:
    """One channel as `intercept + X[:, on] @ weights`."""

    channel: int
    on: np.ndarray
    weights: np.ndarray
    intercept: float


def chunks(X: np.ndarray, rows: np.ndarray, channels: np.ndarray) -> Iterator[np.ndarray]:
    """Yield copies of X[rows][:, channels] a few megabytes at a time."""
    size = max(CHUNK_CELLS // X.shape[1], 1)
    for start in range(0, len(rows), size):
        chunk = X[rows[start : start + size]]
        yield chunk if len(channels) == X.shape[1] else chunk[:, channels]


def spread_sample(rows: np.ndarray, size: int) -> np.ndarray:
    """Pick about `size` rows from all over a table, out of step with any period in it."""
    if len(rows) <= size:
        return rows
    golden_steps = np.arange(size) * (np.sqrt(5) - 1) / 2 % 1
    return rows[np.unique((golden_steps * len(rows)).astype(int))]


def find_dependences(
    X: np.ndarray, rows: np.ndarray, channels: np.ndarray, span: np.ndarray
) -> list[Dependence]:
    """Express redundant channels by the rest, preferring to keep the earlier ones.

    The rows must be complete, and `span` is each channel's range in them, above zero.
    """
    origin = X[rows[0], channels]
    mean = sum((chunk - origin).sum(axis=0) for chunk in chunks(X, rows, channels)) / len(rows)
    mean = mean + origin
    products = np.zeros((len(channels), len(channels)))
    for chunk in chunks(X, rows, channels):
        chunk -= mean
        chunk /= span
        products += chunk.T @ chunk
    norm = np.sqrt(np.diag(products))
    correlation = products / np.outer(norm, norm)
    sd = span * norm / np.sqrt(len(rows))

    # Rounding to a grid adds variance step² / 12; twice that leaves room for sampling error.
    step = grid_step(X[np.ix_(spread_sample(rows, 4096), channels)])
    rounding = np.clip(step / sd / np.sqrt(6), LEAST_ROUNDING, MOST_ROUNDING)
    # A reference taken in float32, whose grid is binary, gives every channel the same error.
    is_binary = (np.frexp(step)[0] == 0.5) & (step < 1)
    shared = np.minimum(is_binary * step / sd, MOST_SHARED_ROUNDING)
    kept = _independent(correlation - np.diag(rounding**2) - np.outer(shared, shared))

    redundant = np.flatnonzero(~kept)
    slopes = np.linalg.solve(correlation[np.ix_(kept, kept)], correlation[np.ix_(kept, ~kept)])
    dependences = []
    for channel, slope in zip(redundant, slopes.T, strict=True):
        # Refit without the channels whose weight is only rounding error.
        on = np.flatnonzero(kept)[np.abs(slope) > 1e-3 * np.abs(slope).max()]
        shorter = np.linalg.solve(correlation[np.ix_(on, on)], correlation[on, channel])
        error = 1 - slope @ correlation[kept, channel]
        if 1 - shorter @ correlation[on, channel] > 1.1 * error + 1e-14:
            on, shorter = np.flatnonzero(kept), slope
        weights = shorter * sd[channel] / sd[on]
        intercept = mean[channel] - mean[on] @ weights
        dependences.append(Dependence(channels[channel], channels[on], weights, intercept))
    return dependences


def grid_step(sample: np.ndarray) -> np.ndarray:
    """The step to which each channel was rounded, or 0 if its values show none."""
    gaps = np.diff(np.sort(sample, axis=0), axis=0)
    gaps[~(gaps > 0)] = np.inf
    smallest = gaps.min(axis=0)
    is_grid = np.isfinite(smallest) & ((gaps <= 1.01 * smallest).sum(axis=0) >= 5)
    return np.where(is_grid, smallest, 0.0)


def _independent(excess: np.ndarray) -> np.ndarray:
    """Mark channels on which `excess` is positive definite, by pivoted Cholesky."""
    n_channels = len(excess)
    factor = np.zeros((n_channels, n_channels))
    left = np.diag(excess).copy()
    kept = np.zeros(n_channels, dtype=bool)
    for rank in range(n_channels):
        if left.max() <= 0:
            break
        # The earliest channel that is not much worse than the best keeps the rest well conditioned.
        pivot = np.argmax(left >= 0.01 * left.max())
        factor[rank] = (excess[pivot] - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(left[pivot])
        kept[pivot] = True
        left -= factor[rank] ** 2
        left[kept] = 0
    return kept
